// Ranges of bytes and ranges of pages are different types, and PageSize is the only way across.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "vmmref/driver.h"

namespace vmmref {

/// Offsets [begin, end) from the device's base address.
struct Span {
  Bytes begin = 0;
  Bytes end = 0;

  Bytes size() const { return end - begin; }
};

/// Page numbers [begin, end).
struct Pages {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t count() const { return end - begin; }
};

/// Sizes are capped here before any rounding, so that no sum of a few of them can wrap. No device
/// comes near it.
inline constexpr Bytes kLargestSize = Bytes{1} << 60;

constexpr Bytes round_up(Bytes bytes, Bytes unit) {
  return (std::min(bytes, kLargestSize) + unit - 1) / unit * unit;
}

struct PageSize {
  Bytes bytes = 0;

  Pages touched(Span span) const { return {span.begin / bytes, round_up(span.end, bytes) / bytes}; }
  Pages within(Span span) const {
    const std::uint64_t first = round_up(span.begin, bytes) / bytes;
    return {first, std::max(first, span.end / bytes)};
  }
  Span span(Pages pages) const { return {pages.begin * bytes, pages.end * bytes}; }
};

/// A set of pages, kept as runs. Invariant: runs are not empty, and no two touch.
class PageSet {
 public:
  /// None of the pages may be in the set.
  void add(Pages pages);
  /// All of the pages must be in the set.
  void remove(Pages pages);
  bool contains(Pages pages) const;
  /// The runs of `pages` that are in the set, and those that are not, in order.
  std::vector<Pages> present(Pages pages) const;
  std::vector<Pages> absent(Pages pages) const;
  std::vector<Pages> all() const { return present({0, ~std::uint64_t{0}}); }

 private:
  /// From a run's end to its beginning, so that upper_bound finds the run that holds a page.
  std::map<std::uint64_t, std::uint64_t> runs_;
};

std::uint64_t count(const std::vector<Pages>& runs);

}  // namespace vmmref
