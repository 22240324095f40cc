// The monitors of an allocator that lists its blocks and gives its peaks. The checks that they call
// have their own tests in tests/package.
#include "oracle/monitors/listed/listed.h"

#include <gtest/gtest.h>

#include "oracle/quirks.h"
#include "oracle/wrong_allocators.h"

namespace vmmref::listed_test {
namespace {

using block_list::Layout;
using block_list::State;

/// How a Textbook goes wrong, or differs.
struct Twists {
  std::function<void(Layout&)> layout = [](Layout&) {};
  std::function<void(Peaks&)> peaks = [](Peaks&) {};
  Bytes allocated_error = 0;
  bool first_fit = false;
  bool splits = true;
  bool free_fails = false;
  /// Each request first takes this much from the driver, and gives it back after a refusal.
  Bytes trial_bytes = 0;
  bool counts_trial = true;
  bool has_stats = true;
  bool has_blocks = true;
  bool resets = true;
  bool groups = false;
};

/// Best fit in segments of cuMemAlloc, which says no more than the three fields of vmmref_block.
class Textbook final : public Subject {
 public:
  Textbook(Driver& driver, Twists twists) : driver_(driver), twists_(std::move(twists)) {}

  Traits traits() const override {
    return {.abilities = {.trim = true,
                          .stats = twists_.has_stats,
                          .pools = true,
                          .reset_peaks = twists_.resets,
                          .block_groups = twists_.groups}};
  }

  Status allocate(const Request& request, bool /*movable*/, Grant& grant) override {
    const Bytes bytes = std::max<Bytes>((request.bytes + 255) / 256 * 256, 256);
    if (twists_.trial_bytes != 0) try_out();
    auto best = pieces_.end();
    for (auto it = pieces_.begin(); it != pieces_.end(); ++it) {
      if (it->second.live || it->second.bytes < bytes) continue;
      if (best == pieces_.end() || (!twists_.first_fit && it->second.bytes < best->second.bytes))
        best = it;
    }
    if (best == pieces_.end()) {
      const Bytes segment = std::max(bytes, 2 * MiB);
      Address base = 0;
      if (driver_.allocate(0, segment, base) != Result::success)
        return {Status::Code::out_of_memory, "no room"};
      stats_.reserved_bytes.add(segment);
      best = pieces_.emplace(base, Piece{segment, base}).first;
    }
    Piece& piece = best->second;
    if (piece.bytes > bytes && twists_.splits)
      pieces_[best->first + bytes] = {std::exchange(piece.bytes, bytes) - bytes, piece.segment};
    piece.live = true;
    stats_.allocated_bytes.add(piece.bytes);
    grant = {best->first};
    return {};
  }

  Status free(const Grant& grant, const Request& /*request*/) override {
    if (driver_.synchronize_device(0) != Result::success && twists_.free_fails)
      return {Status::Code::driver_error, "the wait failed"};
    const auto freed = pieces_.find(grant.address);
    freed->second.live = false;
    stats_.allocated_bytes.current -= freed->second.bytes;
    for (auto low = pieces_.begin(); std::next(low) != pieces_.end();) {
      const auto high = std::next(low);
      if (low->second.live || high->second.live || low->second.segment != high->second.segment) {
        low = high;
        continue;
      }
      low->second.bytes += high->second.bytes;
      pieces_.erase(high);
    }
    return {};
  }

  /// If the driver will not take a segment back, it stays on the list, but not in the index.
  Status trim(int /*device*/) override {
    std::erase_if(pieces_, [&](const auto& entry) {
      Piece& piece = pieces_.at(entry.first);
      const auto next = pieces_.upper_bound(entry.first);
      if (piece.live || entry.first != piece.segment ||
          (next != pieces_.end() && next->second.segment == piece.segment))
        return false;
      piece.is_indexed = driver_.free(0, entry.first) == Result::success;
      if (piece.is_indexed) stats_.reserved_bytes.current -= piece.bytes;
      return piece.is_indexed;
    });
    return {};
  }

  void reset_peaks(int /*device*/) override {
    if (!twists_.resets) return;
    for (Gauge* gauge : {&stats_.allocated_bytes, &stats_.reserved_bytes})
      gauge->peak = gauge->current;
  }

  std::optional<Stats> stats(int /*device*/) override {
    Stats stats = stats_;
    if (stats.allocated_bytes.current != 0)
      stats.allocated_bytes.current += twists_.allocated_error;
    return twists_.has_stats ? std::optional(stats) : std::nullopt;
  }

  std::optional<Peaks> peak_bytes(int /*device*/) override {
    Peaks peaks{stats_.allocated_bytes.peak, stats_.reserved_bytes.peak};
    if (!pieces_.empty()) twists_.peaks(peaks);
    return peaks;
  }

  std::optional<Layout> list_blocks(int /*device*/) override {
    if (!twists_.has_blocks) return std::nullopt;
    Layout layout{.index = std::vector<block_list::Range>{}};
    for (const auto& [address, piece] : pieces_) {
      layout.blocks.push_back({address, piece.bytes, piece.live ? State::live : State::free});
      if (!piece.live && piece.is_indexed) layout.index->push_back({address, piece.bytes});
    }
    if (!pieces_.empty()) twists_.layout(layout);
    return layout;
  }

 private:
  struct Piece {
    Bytes bytes = 0;
    Address segment = 0;
    bool live = false;
    bool is_indexed = true;
  };

  void try_out() {
    Address trial = 0;
    Address refused = 0;
    ASSERT_EQ(driver_.allocate(0, twists_.trial_bytes, trial), Result::success);
    ASSERT_NE(driver_.allocate(0, 1 * TiB, refused), Result::success);
    ASSERT_EQ(driver_.free(0, trial), Result::success);
    if (!twists_.counts_trial) return;
    stats_.reserved_bytes.add(twists_.trial_bytes);
    stats_.reserved_bytes.current -= twists_.trial_bytes;
  }

  Driver& driver_;
  Twists twists_;
  std::map<Address, Piece> pieces_;
  Stats stats_;
};

RunResult run_textbook(const std::string& body, const Twists& twists, bool thorough = true) {
  const auto factory = [&](Driver& driver, const std::string&, const Callbacks&) {
    return std::make_unique<Textbook>(driver, twists);
  };
  return run_program(program_of(body), in_process(factory), {.thorough = thorough, .close = false});
}

/// Each violation, as invariant.cause@operation.
std::string found(const std::string& body, const Twists& twists = {}) {
  std::string ids;
  for (const Violation& each : run_textbook(body, twists).violations) {
    ids += fmt::format("{}{}.{}@{}", ids.empty() ? "" : " ", name_of(each.invariant), each.way,
                       each.op_index);
  }
  return ids;
}

constexpr const char* kOneBlock = "alloc a 1MiB\n";
/// Leaves holes of 512 KiB and of 256 KiB, in this order, in a full segment.
constexpr const char* kTwoHoles =
    "alloc a 512KiB\nalloc b 256KiB\nalloc c 256KiB\nalloc d 1MiB\nfree a\nfree c\n";

TEST(Listed, ARightAllocatorIsJudgedAndPasses) {
  for (const char* driver : {"", "driver descending\n"}) {
    const RunResult result = run_textbook(
        fmt::format("{}claims best-fit\n{}alloc e 1\nalloc f 2MiB\nalloc g 2MiB\nfree f\nfree g\n"
                    "reset-peaks\nalloc h 0\nprobe 0\ntrim\nreset-peaks\nfree h\nalloc i 2500001\n",
                    driver, kTwoHoles),
        {});
    EXPECT_EQ(result.violations.size(), 0U) << result.violations.front().message;
    using enum Invariant;
    for (const Invariant invariant : {tiling, coalesced, free_index, handles})
      EXPECT_EQ(times_judged(result, invariant), result.operations) << name_of(invariant);
    EXPECT_EQ(times_judged(result, stats), 3 * result.operations);
    EXPECT_EQ(times_judged(result, best_fit), 8U);
  }
}

TEST(Listed, NothingIsJudgedThatIsNotGivenOrClaimed) {
  EXPECT_EQ(times_judged(run_textbook(kOneBlock, {}), Invariant::best_fit), 0U);
  EXPECT_EQ(times_judged(run_textbook(kOneBlock, {.has_blocks = false}), Invariant::tiling), 0U);
  EXPECT_EQ(found(kOneBlock, {.layout = [](Layout& l) { l.index.reset(); }}), "");
}

TEST(Listed, BlocksThatDoNotTileAreJudgedNoFurther) {
  EXPECT_EQ(found(kTwoHoles, {.layout = [](Layout& l) { l.blocks[0].bytes += 256; }}),
            "tiling.overlap@0");
  EXPECT_EQ(found(kOneBlock, {.layout = [](Layout& l) { l.blocks[0].bytes -= 256; }}),
            "tiling.gap@0");
  EXPECT_EQ(found(kOneBlock, {.layout = [](Layout&) { throw std::runtime_error("no"); }}),
            "tiling.unlisted@0");
}

TEST(Listed, OnlyALiveBlockMayBeEmpty) {
  const auto adding = [](State state) {
    return Twists{.layout = [=](Layout& l) { l.blocks.push_back({l.blocks[1].end(), 0, state}); }};
  };
  EXPECT_EQ(found(kOneBlock, adding(State::live)), "");
  EXPECT_EQ(found(kOneBlock, adding(State::free)), "tiling.size@0");
}

TEST(Listed, TheSubjectsOwnSegmentsOverruleTheDrivers) {
  const auto halve = [](Layout& l) {
    l.blocks[1].bytes /= 2;
    l.blocks.push_back({l.blocks[1].end(), l.blocks[1].bytes});
    l.index.reset();
  };
  EXPECT_EQ(found(kOneBlock, {.layout = halve}), "coalesced.@0");
  const auto parted = [&](Layout& l) {
    halve(l);
    l.segments = {{{l.blocks[0].address, 1536 * KiB}, {l.blocks[2].address, 512 * KiB}}};
  };
  EXPECT_EQ(found(kOneBlock, {.layout = parted}), "");
}

TEST(Listed, AWrongIndexOwnerOrSumIsFoundAndTheRunGoesOn) {
  const Twists no_index{.layout = [](Layout& l) { l.index->clear(); }};
  EXPECT_EQ(found(kOneBlock, no_index), "free-index.missing@0");
  EXPECT_FALSE(run_textbook(kTwoHoles, no_index).stopped);
  const auto all_live = [](Layout& l) {
    for (block_list::Block& block : l.blocks) block.state = State::live;
    l.index->clear();
  };
  EXPECT_EQ(found(kOneBlock, {.layout = all_live}), "handles.unowned@0 stats.sum@0");
  EXPECT_EQ(found(kOneBlock, {.allocated_error = 256}), "stats.sum@0");
}

TEST(Listed, AnIndexThatIsRightWhenAskedAgainIsNoFinding) {
  int calls = 0;
  const auto first_time = [&](Layout& l) {
    if (++calls == 1) l.index->clear();
  };
  EXPECT_EQ(found(kOneBlock, {.layout = first_time}), "");
}

TEST(Listed, ABlockForNoBytesMayBeLiveOnlyUntilItsFree) {
  const auto sticks = [](Layout& l) {
    if (l.blocks.size() != 1) return;
    l.blocks[0].state = State::live;
    l.index->clear();
  };
  EXPECT_EQ(found("alloc a 0\nfree a\n", {.layout = sticks, .has_stats = false}),
            "handles.unowned@1 stats.peak-allocated@1");
}

TEST(Listed, ABlockWhoseFreeFailedMayStayLive) {
  EXPECT_EQ(
      found("limits strict\nalloc a 1MiB\nfail cuCtxSynchronize 1\nfree a\n", {.free_fails = true}),
      "");
}

TEST(Listed, WhatHasAnExcuseIsNotJudgedUnlessStrict) {
  const std::string body = "alloc a 1MiB\nfree a\nfail cuMemFree 1\ntrim\n";
  EXPECT_EQ(found(body), "");
  EXPECT_EQ(found("limits strict\n" + body), "free-index.missing@3");
}

TEST(Listed, ALongRunListsLessOftenButAlwaysAfterAFailureAndAtItsEnd) {
  std::string body = "capacity 2MiB\n";
  for (int i = 0; i < 1200; ++i) body += fmt::format("alloc b{} 256\n", i);
  const auto listings = [](const std::string& text) {
    return times_judged(run_textbook(text, {}, false), Invariant::tiling);
  };
  const std::uint64_t count = listings(body + "heal\n");
  EXPECT_LT(count, 600U);
  EXPECT_EQ(listings(body + "probe 4MiB\nheal\n"), count + 1);
  EXPECT_EQ(listings(body), count + 1);
}

TEST(ListedBestFit, FirstFitIsFoundOnlyIfBestFitIsClaimed) {
  const std::string body = std::string(kTwoHoles) + "alloc e 1\n";
  EXPECT_EQ(found(body, {.first_fit = true}), "");
  EXPECT_EQ(found("claims best-fit\n" + body, {.first_fit = true}), "best-fit.larger@6");
}

TEST(ListedBestFit, WithoutGroupsItStopsAtASecondStreamOrPool) {
  for (const char* where : {"stream=1", "pool=1"}) {
    const std::string body = fmt::format("claims best-fit\n{}alloc e 1 {}\n", kTwoHoles, where);
    EXPECT_EQ(found(body, {.first_fit = true}), "");
    EXPECT_EQ(found(body, {.first_fit = true, .groups = true}), "best-fit.larger@6");
  }
}

TEST(ListedBestFit, AWrongIndexIsTheFindingAndNotTheChoiceThatFollows) {
  const Twists twists{.layout = [](Layout& l) { l.index->clear(); }, .first_fit = true};
  EXPECT_EQ(found(fmt::format("claims best-fit\n{}alloc e 1\n", kTwoHoles), twists),
            "free-index.missing@0");
}

TEST(ListedBestFit, EarlierGrantsShowWhatWouldHaveFitted) {
  const auto asking = [](const char* size) {
    return found(
        fmt::format("claims best-fit\nalloc a 8MiB\nalloc b 4MiB\nfree a\nfree b\nalloc c {}\n",
                    size),
        {.first_fit = true, .splits = false});
  };
  EXPECT_EQ(asking("3MiB"), "best-fit.larger@4");
  EXPECT_EQ(asking("4MiB"), "best-fit.larger@4");
  EXPECT_EQ(asking("5MiB"), "");
}

TEST(ListedPeaks, EachMustBeExact) {
  for (const Bytes error : {Bytes{1}, ~Bytes{0}}) {
    EXPECT_EQ(found(kOneBlock, {.peaks = [=](Peaks& p) { p.allocated_bytes += error; }}),
              "stats.peak-allocated@0");
    EXPECT_EQ(found(kOneBlock, {.peaks = [=](Peaks& p) { p.reserved_bytes += error; }}),
              "stats.peak-reserved@0");
  }
  EXPECT_EQ(found(kOneBlock, {.peaks = [](Peaks&) { throw std::runtime_error("no"); }}),
            "stats.threw@0");
}

TEST(ListedPeaks, AResetCountsOnlyForASubjectThatHasOne) {
  const std::string body = "alloc a 1MiB\nfree a\nreset-peaks\n";
  EXPECT_EQ(found(body, {.resets = false}), "");
  EXPECT_EQ(found(body, {.peaks = [](Peaks& p) { p.allocated_bytes = 1 * MiB; }}),
            "stats.peak-allocated@2");
}

TEST(ListedPeaks, MemoryThatACallGaveBackCountsUnlessALimitSaysOtherwise) {
  EXPECT_EQ(found(kOneBlock, {.trial_bytes = 8 * MiB}), "");
  const Twists omits{.trial_bytes = 8 * MiB, .counts_trial = false};
  EXPECT_EQ(found(kOneBlock, omits), "stats.peak-reserved@0");
  EXPECT_EQ(found("limits peak-omits-rollbacks\nalloc a 1MiB\n", omits), "");
}

TEST(ListedPeaks, ReservedMayIncludeTheRoundingOfCuMemAlloc) {
  const auto giving = [](Bytes peak) {
    return found(kOneBlock,
                 {.peaks = [=](Peaks& p) { p.reserved_bytes = peak; }, .trial_bytes = 7 * MiB});
  };
  EXPECT_EQ(giving(8 * MiB), "");
  EXPECT_EQ(giving(8 * MiB + 1), "stats.peak-reserved@0");
}

TEST(ListedPeaks, WithoutStatisticsTheBlocksOrTheDriverBoundAllocated) {
  const auto giving = [](Bytes peak, bool has_blocks) {
    const auto set = [=](Peaks& p) { p.allocated_bytes = peak; };
    return found("alloc a 1000\n", {.peaks = set, .has_stats = false, .has_blocks = has_blocks});
  };
  EXPECT_EQ(giving(1024, true), "");
  EXPECT_EQ(giving(1000, true), "stats.peak-allocated@0");
  EXPECT_EQ(giving(1000, false) + giving(2 * MiB, false), "");
  EXPECT_EQ(giving(999, false), "stats.peak-allocated@0");
  EXPECT_EQ(giving(2 * MiB + 1, false), "stats.peak-allocated@0");
}

/// Two reservations of 8 MiB that touch. The first has its first, second and fourth page mapped.
class Segments : public testing::Test {
 protected:
  void SetUp() override {
    Address second = 0;
    ASSERT_EQ(mock.reserve(0, 8 * MiB, 0, 0, base), Result::success);
    ASSERT_EQ(mock.reserve(0, 8 * MiB, 0, base + 8 * MiB, second), Result::success);
    for (const Bytes offset : {0 * MiB, 2 * MiB, 6 * MiB}) map_page(offset);
  }

  void map_page(Bytes offset) {
    Memory memory{};
    ASSERT_EQ(mock.create(0, 2 * MiB, memory), Result::success);
    ASSERT_EQ(mock.map(0, base + offset, 2 * MiB, 0, memory), Result::success);
    ASSERT_EQ(mock.set_access(0, base + offset, 2 * MiB), Result::success);
  }

  /// Blocks and segments are in MiB from the base.
  std::string of(std::vector<block_list::Block> blocks) {
    for (block_list::Block& block : blocks)
      block = {base + block.address * MiB, block.bytes * MiB, block.state};
    std::string text;
    for (const block_list::Range& segment : finder.find(blocks, 0))
      text += fmt::format("[{},{})", (segment.address - base) / MiB, (segment.end() - base) / MiB);
    return text;
  }

  MockDriver mock;
  SegmentFinder finder{mock};
  Address base = 0;
};

TEST_F(Segments, OneEndsWithItsReservationAndWhereNothingIsMapped) {
  EXPECT_EQ(of({{0, 2}, {2, 6}, {8, 8}}), "[0,8)[8,16)");
  EXPECT_EQ(of({{0, 4}, {6, 2}}), "[0,4)[6,8)");
  EXPECT_EQ(of({{0, 10}, {10, 2}}), "[0,12)");
  EXPECT_EQ(of({{0, 2}, {16, 2}}), "[0,2)");
}

TEST_F(Segments, MappedMemoryBetweenBlocksIsInOneUnlessAFaultMayHaveLeftIt) {
  map_page(4 * MiB);
  EXPECT_EQ(of({{0, 2}, {4, 4}}), "[0,8)");
  mock.inject({.call = Call::create});
  Memory memory{};
  ASSERT_NE(mock.create(0, 2 * MiB, memory), Result::success);
  EXPECT_EQ(of({{0, 2}, {4, 4}}), "[0,2)[4,8)");
  EXPECT_EQ(of({{0, 2}, {5, 3}}), "[0,8)");
  EXPECT_EQ(of({{0, 3}, {6, 2}}), "[0,8)");
}

TEST_F(Segments, TheEdgeOfAMappingCountsOnceAFreeBlockHasReachedOne) {
  constexpr State kLive = State::live;
  EXPECT_EQ(of({{0, 2, kLive}}), "[0,2)");
  EXPECT_EQ(of({{1, 1, kLive}, {2, 1, kLive}}), "[1,3)");
  EXPECT_EQ(of({{1, 1, kLive}, {2, 2}}), "[1,4)");
  EXPECT_EQ(of({{1, 1, kLive}, {2, 1, kLive}}), "[1,4)");
  EXPECT_EQ(of({{0, 2}}), "[0,2)");
  EXPECT_EQ(of({{1, 1, kLive}, {2, 1, kLive}}), "[0,4)");
  // Less than the block beside it may be slack.
  EXPECT_EQ(of({{1, 2, kLive}}), "[1,3)");
}

}  // namespace
}  // namespace vmmref::listed_test
