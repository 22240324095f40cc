// The checks of a block list, as a maintainer would call them. This file needs C++17, GoogleMock
// and the headers, and links nothing of vmmref's.
#include <gmock/gmock.h>
#include <vmmref/block_matchers.h>

namespace vmmref::block_list {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr State kFree = State::free;
constexpr State kLive = State::live;
constexpr State kHeld = State::held;

/// Blocks of these sizes and states, end to end from 0x1000.
Layout row(std::initializer_list<std::pair<std::uint64_t, State>> blocks) {
  Layout layout;
  std::uint64_t at = 0x1000;
  for (const auto& [bytes, state] : blocks) {
    layout.blocks.push_back({at, bytes, state});
    at += bytes;
  }
  return layout;
}

std::string id_of(const Verdict& flaw) {
  return flaw ? std::string(flaw->invariant) + "." + flaw->cause : "none";
}

TEST(BlockChecks, TilingNamesEachWayOfNotCovering) {
  const auto second = [](std::uint64_t address, std::uint64_t bytes) {
    return id_of(check_tiling({{{0x1000, 0x100, kLive}, {address, bytes}}}));
  };
  EXPECT_EQ(second(0x1100, 1), "none");
  EXPECT_EQ(second(0x1101, 1), "tiling.gap");
  EXPECT_EQ(second(0x10ff, 2), "tiling.overlap");
  EXPECT_EQ(second(0x1000, 0x100), "tiling.overlap");
  EXPECT_EQ(second(0xfff, 2), "tiling.overlap");
  EXPECT_EQ(second(0xfff, 1), "tiling.order");
  EXPECT_EQ(second(0x1100, 0), "tiling.size");
  EXPECT_EQ(second(0x1100, ~std::uint64_t{0}), "tiling.size");
  EXPECT_EQ(id_of(check_tiling({})), "none");
}

TEST(BlockChecks, BlocksCoverTheirSegmentsAndNothingElse) {
  const auto within = [](std::vector<Range> segments) {
    return id_of(check_tiling({{{100, 10}, {110, 10, kLive}, {200, 10}}, {}, std::move(segments)}));
  };
  EXPECT_EQ(within({{100, 20}, {200, 10}}), "none");
  EXPECT_EQ(within({{100, 10}, {110, 10}, {150, 0}, {200, 10}}), "none");
  EXPECT_EQ(within({{99, 21}, {200, 10}}), "tiling.gap");
  EXPECT_EQ(within({{100, 21}, {200, 10}}), "tiling.gap");
  EXPECT_EQ(within({{100, 20}, {200, 10}, {300, 10}}), "tiling.gap");
  EXPECT_EQ(within({{100, 19}, {200, 10}}), "tiling.outside");
  EXPECT_EQ(within({{101, 19}, {200, 10}}), "tiling.outside");
  EXPECT_EQ(within({{100, 20}}), "tiling.outside");
  EXPECT_EQ(within({}), "tiling.outside");
}

TEST(BlockChecks, AGapIsGivenWithItsSizeAndSegment) {
  Layout layout{{{0x100, 16}, {0x120, 16}}};
  EXPECT_EQ(check_tiling(layout)->message,
            "no block has the 16 bytes at 0x110, in the segment of 48 bytes at 0x100");
  layout.segments = std::vector<Range>{{0x100, 20}, {0x120, 16}};
  EXPECT_THAT(check_tiling(layout)->message, HasSubstr("the 4 bytes at 0x110"));
}

TEST(BlockChecks, FreeNeighboursMergeUnlessASegmentOrAGroupPartsThem) {
  Layout layout = row({{10, kLive}, {10, kFree}, {10, kFree}});
  EXPECT_EQ(id_of(check_coalesced(layout)), "coalesced.");
  layout.segments = std::vector<Range>{{0x1000, 10}, {0x1000 + 10, 20}};
  EXPECT_THAT(layout, Not(IsCoalesced()));
  layout.segments = std::vector<Range>{{0x1000, 20}, {0x1000 + 20, 10}};
  EXPECT_THAT(layout, IsCoalesced());
  layout.segments.reset();
  layout.blocks[2].group = 7;
  EXPECT_THAT(layout, IsCoalesced());
  EXPECT_THAT(row({{10, kFree}, {10, kHeld}, {10, kHeld}, {10, kFree}}), IsCoalesced());
}

TEST(BlockChecks, TheIndexHasEachFreeBlockOnceInAnyOrder) {
  const auto with = [](std::vector<Range> index) {
    Layout layout = row({{16, kFree}, {16, kLive}, {32, kFree}, {16, kHeld}});
    layout.index = std::move(index);
    return id_of(check_free_index(layout));
  };
  const Range low{0x1000, 16};
  const Range high{0x1020, 32};
  EXPECT_EQ(with({high, low}), "none");
  EXPECT_EQ(with({low}), "free-index.missing");
  EXPECT_EQ(with({high}), "free-index.missing");
  EXPECT_EQ(with({low, low}), "free-index.duplicate");
  EXPECT_EQ(with({low, {0x1020, 31}}), "free-index.size");
  EXPECT_EQ(with({low, {0x1020, 33}}), "free-index.size");
  for (const std::uint64_t address : {0xff0, 0x1010, 0x1030, 0x1040, 0x1050})
    EXPECT_EQ(with({low, high, {address, 16}}), "free-index.stale") << address;
  EXPECT_THAT(row({{16, kFree}}), Not(HasMatchingIndex()));
}

TEST(BlockChecks, LiveBlocksAndAllocationsMatchOneToOne) {
  const Layout layout = row({{16, kLive}, {16, kFree}, {16, kLive}, {16, kHeld}});
  const auto owned = [&](const std::vector<Range>& allocations, std::size_t unaccounted = 0) {
    return id_of(check_live_blocks(layout, allocations, unaccounted));
  };
  const Range first{0x1000, 16};
  // An allocation may start after a header.
  EXPECT_THAT(layout, HasLiveBlocks({{0x1028, 8}, first}));
  EXPECT_EQ(owned({first, {0x1028, 9}}), "handles.short");
  EXPECT_EQ(owned({first, {0x1020, 8}, {0x1028, 8}}), "handles.shared");
  for (const std::uint64_t address : {0x1010, 0x1030, 0x1040})
    EXPECT_EQ(owned({first, {address, 1}}), "handles.lost") << address;
  EXPECT_EQ(owned({first}), "handles.unowned");
  EXPECT_EQ(owned({first}, 1), "none");
  EXPECT_EQ(owned({}, 1), "handles.unowned");
}

TEST(BlockChecks, AllocatedIsTheLiveBlocksAndAtMostTheHeldOnes) {
  const Layout layout = row({{10, kLive}, {100, kFree}, {20, kLive}, {5, kHeld}});
  EXPECT_EQ(id_of(check_allocated(layout, 29)), "stats.sum");
  EXPECT_THAT(layout, HasAllocatedBytes(30));
  EXPECT_THAT(layout, HasAllocatedBytes(35));
  EXPECT_THAT(layout, Not(HasAllocatedBytes(36)));
}

TEST(BlockChecks, BestFitWantsTheSmallestHoleThatFits) {
  const auto taking = [](std::uint64_t first, std::uint64_t bytes, bool from_top = false) {
    const Layout before = row({{first, kFree}, {8, kLive}, {64, kFree}});
    const std::pair low{from_top ? 64 - bytes : bytes, from_top ? kFree : kLive};
    const std::pair high{64 - low.first, from_top ? kLive : kFree};
    const Layout after = row({{first, kFree}, {8, kLive}, low, high});
    return id_of(check_best_fit(before, after, after.blocks[from_top ? 3 : 2].address));
  };
  EXPECT_EQ(taking(31, 32), "none");
  EXPECT_EQ(taking(32, 32), "best-fit.larger");
  EXPECT_EQ(taking(63, 32), "best-fit.larger");
  EXPECT_EQ(taking(63, 32, true), "best-fit.larger");
  EXPECT_EQ(taking(64, 32), "none");
}

TEST(BlockChecks, BestFitSeesAnUnsplitBlockOnlyIfToldWhatWasNeeded) {
  const Layout before = row({{32, kFree}, {8, kLive}, {64, kFree}});
  const Layout after = row({{32, kFree}, {8, kLive}, {64, kLive}});
  EXPECT_THAT(after, TookBestFit(before, 0x1028));
  EXPECT_THAT(after, TookBestFit(before, 0x1028, 33));
  EXPECT_THAT(after, Not(TookBestFit(before, 0x1028, 32)));
  EXPECT_EQ(id_of(check_best_fit(before, after, 0x1000)), "handles.lost");
  EXPECT_EQ(id_of(check_best_fit(before, after, 0)), "handles.lost");
}

TEST(BlockChecks, BestFitForbidsGrowthWhileABlockOfTheGroupFits) {
  Layout before = row({{64, kFree}, {8, kLive}, {8, kFree}});
  Layout after = row({{64, kFree}, {8, kLive}, {32, kLive}});
  EXPECT_EQ(id_of(check_best_fit(before, after, 0x1048)), "best-fit.grew");
  before.blocks[0].group = after.blocks[0].group = 1;
  EXPECT_THAT(after, TookBestFit(before, 0x1048));
}

TEST(BlockChecks, BestFitAllowsForWhatElseTheCallDid) {
  // The hole was made of held blocks, and is the smaller one.
  EXPECT_THAT(row({{40, kFree}, {8, kLive}, {32, kLive}}),
              TookBestFit(row({{40, kFree}, {8, kLive}, {16, kHeld}, {16, kHeld}}), 0x1030));
  // Its rest has merged with a block that was held.
  EXPECT_THAT(row({{40, kFree}, {8, kLive}, {32, kLive}, {68, kFree}}),
              TookBestFit(row({{40, kFree}, {8, kLive}, {36, kFree}, {64, kHeld}}), 0x1030));
  // It has merged with the only free block, which is thus its rest and no rival.
  EXPECT_THAT(row({{32, kLive}, {64, kFree}}),
              TookBestFit(row({{32, kHeld}, {64, kFree}}), 0x1000));
  EXPECT_THAT(row({{64, kFree}, {32, kLive}}),
              TookBestFit(row({{64, kFree}, {32, kHeld}}), 0x1040));
  // The rival has merged with one, and so was larger by then.
  EXPECT_THAT(row({{140, kFree}, {8, kLive}, {32, kLive}, {32, kFree}}),
              TookBestFit(row({{40, kFree}, {100, kHeld}, {8, kLive}, {64, kFree}}), 0x1000 + 148));
  // A free block in the next segment is no part of the hole.
  Layout after = row({{40, kFree}, {8, kLive}, {32, kLive}, {16, kFree}});
  const Layout before = row({{40, kFree}, {8, kLive}, {32, kHeld}, {16, kFree}});
  EXPECT_THAT(after, Not(TookBestFit(before, 0x1030)));
  after.segments = std::vector<Range>{{0x1000, 80}, {0x1050, 16}};
  EXPECT_THAT(after, TookBestFit(before, 0x1030));
}

TEST(BlockChecks, APeakIsTheHighestValueSinceTheReset) {
  HighWaterMark mark;
  for (const std::uint64_t bytes : {100, 200, 50}) mark.see(bytes);
  EXPECT_THAT(200, IsPeakOf(mark));
  EXPECT_THAT(201, Not(IsPeakOf(mark)));
  EXPECT_EQ(mark.check("reserved", 199)->message,
            "the peak of reserved bytes is given as 199, but the highest value has been 200");
  mark.reset();
  mark.see_between(50, 60);
  EXPECT_THAT(50, IsPeakOf(mark));
  EXPECT_THAT(60, IsPeakOf(mark));
  EXPECT_THAT(mark.check("x", 49)->message, HasSubstr("at least 50"));
  EXPECT_THAT(mark.check("x", 61)->message, HasSubstr("at most 60"));
}

TEST(BlockMatchers, AFailureNamesTheInvariantAndShowsTheBlocks) {
  Layout layout = row({{16, kLive}, {32, kFree}});
  layout.index = std::vector<Range>{{0x1000, 16}};
  testing::StringMatchResultListener why;
  EXPECT_FALSE(testing::ExplainMatchResult(HasMatchingIndex(), layout, &why));
  EXPECT_EQ(why.str(),
            "which breaks free-index: the index lists 16 bytes at 0x1000, which is in the live "
            "block of 16 bytes at 0x1000");
  EXPECT_THAT(testing::PrintToString(layout), HasSubstr("the free block of 32 bytes at 0x1010"));
  EXPECT_EQ(testing::DescribeMatcher<Layout>(IsTiled()), "keeps tiling");
}

TEST(BlockMatchers, NonePassesBlocksThatDoNotTile) {
  const Layout overlapping{{{0, 16, kLive}, {8, 16, kLive}}};
  EXPECT_THAT(overlapping, Not(IsTiled()));
  EXPECT_THAT(overlapping, Not(IsCoalesced()));
  EXPECT_THAT(overlapping, Not(HasAllocatedBytes(32)));
  EXPECT_THAT(row({{16, kLive}}), Not(TookBestFit(overlapping, 0x1000)));
}

TEST(BlockList, ReadsAListThatIsLongAndGrowsAsItIsRead) {
  std::size_t count = 1000;
  const auto growing = [&](vmmref_block* out, std::size_t capacity) {
    ++count;
    for (std::size_t i = 0; i < std::min(count, capacity); ++i) out[i] = {i, 1, int(i % 4)};
    return count;
  };
  const std::vector<Block> blocks = to_blocks(read_all(growing));
  ASSERT_EQ(blocks.size(), count);
  EXPECT_THAT(Layout{blocks}, IsTiled());
  const std::vector<State> states{blocks[0].state, blocks[1].state, blocks[2].state,
                                  blocks[3].state};
  EXPECT_THAT(states, testing::ElementsAre(kFree, kLive, kHeld, kLive));
}

TEST(BlockList, ReadsAllOfAListThatCountsOnlyWhatItWrote) {
  const auto clipped = [](vmmref_block* out, std::size_t capacity) {
    std::fill_n(out, std::min<std::size_t>(100, capacity), vmmref_block{});
    return std::min<std::size_t>(100, capacity);
  };
  EXPECT_EQ(read_all(clipped).size(), 100U);
}

TEST(BlockList, RefusesAnAbsurdCountAndAWritePastTheEnd) {
  EXPECT_THROW(read_all([](vmmref_block*, std::size_t) { return ~std::size_t{0}; }),
               std::runtime_error);
  const auto overrun = [](vmmref_block* out, std::size_t capacity) {
    out[capacity] = {};
    return std::size_t{0};
  };
  EXPECT_THROW(read_all(overrun), std::runtime_error);
}

}  // namespace
}  // namespace vmmref::block_list
