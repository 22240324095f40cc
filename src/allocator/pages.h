// Ranges of bytes and ranges of pages are different types, and PageSize is the only way across.
#pragma once

#include <algorithm>
#include <cstdint>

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

}  // namespace vmmref
