// The checks of block_checks.h as matchers for GoogleTest's EXPECT_THAT, which is in
// <gmock/gmock.h>. Header only, C++17.
#pragma once

#include <functional>
#include <utility>

#include "vmmref/block_checks.h"

namespace vmmref::block_list {

template <class Value>
struct CheckMatcher {
  using is_gtest_matcher = void;

  bool MatchAndExplain(const Value& value, std::ostream* why) const {
    const Verdict flaw = check(value);
    if (flaw && why != nullptr) *why << "which breaks " << *flaw;
    return !flaw;
  }
  void DescribeTo(std::ostream* out) const { *out << "keeps " << invariant; }
  void DescribeNegationTo(std::ostream* out) const { *out << "breaks " << invariant; }

  const char* invariant;
  std::function<Verdict(const Value&)> check;
};

namespace detail {

/// No layout that does not tile can pass, since the check would mean nothing.
template <class Check>
CheckMatcher<Layout> tiled_and(const char* invariant, Check check) {
  return {invariant, [check = std::move(check)](const Layout& layout) {
            Verdict flaw = check_tiling(layout);
            return flaw ? flaw : check(layout);
          }};
}

}  // namespace detail

[[nodiscard]] inline CheckMatcher<Layout> IsTiled() { return {"tiling", check_tiling}; }

[[nodiscard]] inline CheckMatcher<Layout> IsCoalesced() {
  return detail::tiled_and("coalesced", check_coalesced);
}

[[nodiscard]] inline CheckMatcher<Layout> HasMatchingIndex() {
  return detail::tiled_and("free-index", check_free_index);
}

[[nodiscard]] inline CheckMatcher<Layout> HasLiveBlocks(std::vector<Range> allocations) {
  return detail::tiled_and("handles", [owned = std::move(allocations)](const Layout& layout) {
    return check_live_blocks(layout, owned);
  });
}

[[nodiscard]] inline CheckMatcher<Layout> HasAllocatedBytes(std::uint64_t bytes) {
  return detail::tiled_and("stats",
                           [=](const Layout& layout) { return check_allocated(layout, bytes); });
}

/// For the layout just after the request that was given `address`.
[[nodiscard]] inline CheckMatcher<Layout> TookBestFit(Layout before, std::uint64_t address,
                                                      std::uint64_t needed_bytes = ~std::uint64_t{
                                                          0}) {
  return detail::tiled_and("best-fit", [=, old = std::move(before)](const Layout& after) {
    Verdict flaw = check_tiling(old);
    return flaw ? flaw : check_best_fit(old, after, address, needed_bytes);
  });
}

/// For the peak that an allocator gives.
[[nodiscard]] inline CheckMatcher<std::uint64_t> IsPeakOf(const HighWaterMark& mark) {
  return {"stats", [mark](std::uint64_t peak_bytes) { return mark.check("these", peak_bytes); }};
}

/// Or else GoogleTest would print the object's bytes.
inline void PrintTo(const Layout& layout, std::ostream* out) {
  constexpr std::size_t kMostShown = 16;
  *out << "a list of " << layout.blocks.size() << " blocks";
  if (layout.blocks.size() > kMostShown) return;
  for (const Block& block : layout.blocks) *out << "\n    " << block;
}

}  // namespace vmmref::block_list
