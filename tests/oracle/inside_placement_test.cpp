// The inside checks of where blocks go, and of how much work that takes.
#include "oracle/evidence.h"

namespace vmmref {
namespace {

template <int kMorePages, bool kFaulted>
void reserve_anew(Evidence& e) {
  e.before.pools.clear();
  e.pool().limit += static_cast<Bytes>(kMorePages) * 2 * MiB;
  e.step.faulted = kFaulted;
}

TEST(InsideBestFit, ThePoolsStartAsTheSettingsSay) {
  const auto double_pages = [](Evidence& e) {
    e.before.pools.clear();
    e.config.segment_size_mb = 4;
  };
  expect_verdicts(Invariant::best_fit, "alloc a 1",
                  {{"addresses were reserved", reserve_anew<-1, false>},
                   {kAllowed, reserve_anew<-1, true>},
                   {"addresses were reserved", reserve_anew<1, true>},
                   {"a page has 2097152", double_pages},
                   {"there are 2 pools", [](Evidence& e) { e.after.pools.emplace_back(); }}});
}

/// Makes a step that only opened the device and preallocated nothing, although it was to.
template <Bytes kWish, Bytes kPadding = 0, Bytes kSmallWish = 0>
void skip_preallocation(Evidence& e) {
  e.before.opened = false;
  e.config.preallocate_bytes += kWish;
  e.config.growth_padding_bytes = kPadding;
  e.config.preallocate_small_bytes = kSmallWish;
  e.before.pools.clear();
}

TEST(InsideBestFit, APoolIsPreallocatedIfTheDeviceHasRoom) {
  const std::string start = "capacity 8MiB\nconfig small_pool_threshold:1MiB,preallocate";
  const std::string_view missing = "where the allocator has the arena's end";
  expect_verdicts(Invariant::best_fit, start + ":2MiB\ncompact",
                  {{kAllowed, skip_preallocation<0>},
                   {"the model has 4194304", skip_preallocation<1>},
                   {"the model has 4194304", skip_preallocation<0, 1>},
                   {missing, skip_preallocation<0, 0, 6 * MiB>},
                   {kAllowed, skip_preallocation<0, 0, 6 * MiB + 1>}});
  expect_verdicts(Invariant::best_fit, start + "_small:2MiB\ncompact",
                  {{missing, skip_preallocation<8 * MiB>}});
}

TEST(InsideBestFit, TheBlocksAreTheModels) {
  expect_verdicts(
      Invariant::best_fit, "alloc a 1MiB\nalloc b 256",
      {{"block b is at 1048832", [](Evidence& e) { e.after.base -= 256; }},
       {"has 512 bytes at 1048576, live", [](Evidence& e) { e.block(1).size = 512; }},
       {"has 256 bytes at 0, live", [](Evidence& e) { e.block(1).offset = 0; }},
       {"at 1048576, clean", [](Evidence& e) { e.block(1).state = Block::State::clean; }},
       {"at 1048832, live", [](Evidence& e) { e.block(2).state = Block::State::live; }},
       {"islands are not the model's", [](Evidence& e) { e.pool().islands.emplace_back(); }},
       {"allocator has the arena's end", [](Evidence& e) { e.pool().blocks.pop_back(); }},
       {"model has the arena's end", [](Evidence& e) { e.pool().blocks.emplace_back(); }}});
}

TEST(InsideBestFit, OnlyATrimWithNothingLiveEndsTheArenas) {
  for (const char* body : {"alloc a 1\ntrim", "alloc a 1\nfree a"}) {
    expect_verdicts(Invariant::best_fit, body,
                    {{"the arenas are gone", [](Evidence& e) { e.after.pools.clear(); }}});
  }
}

TEST(InsideBestFit, AnArenaGrowsOnlyOnceFinishedFreesAreReaped) {
  const auto finish = [](Evidence& e) { (void)e.mock.synchronize_device(0); };
  for (const char* start : {"alloc a 2MiB stream=1\n", "alloc a 2MiB\nuse a stream=1\n"}) {
    expect_verdicts(Invariant::best_fit, std::string(start) + "free a\nalloc b 2MiB",
                    {{"was not reaped", finish}});
  }
}

template <std::size_t kBlock, Bytes kOffset, bool kFaulted = false>
void land_at(Evidence& e) {
  for (auto& entry : e.after.handles) {
    if (entry.handle == e.block(kBlock).handle) entry.address = e.after.base + kOffset;
  }
  e.step.faulted = kFaulted;
}

void move_nothing(Evidence& e) {
  e.step.moves.clear();
  e.after.pools = e.before.pools;
}

const std::string kGapBelowTwo =
    "alloc a 1MiB\nalloc b 1MiB movable\nalloc c 1MiB movable\nfree a\n";

TEST(InsideBestFit, CompactionSlidesEachBlockAllTheWayDown) {
  expect_verdicts(Invariant::best_fit, kGapBelowTwo + "compact",
                  {{"may not compact", [](Evidence& e) { e.step.kind = Step::Kind::other; }},
                   {"was pending", [](Evidence& e) { e.after.progress = {{Stream::legacy}}; }},
                   {"up or out of order", land_at<0, 1 * MiB + 1>},
                   {"up or out of order", land_at<1, 1 * MiB - 1>},
                   {"overlap or leave", land_at<1, 1 * MiB - 1, true>},
                   {"overlap or leave", land_at<1, 3 * MiB + 1, true>},
                   {"could have gone to 1048576", land_at<1, 1 * MiB + 1>},
                   {"could have gone to 0", move_nothing}});
}

/// The page below `b` is given back, and another process takes it.
template <Bytes kAddressesLeft>
void stay_for_want_of_a_page(Evidence& e) {
  move_nothing(e);
  e.before.pools[0].limit = e.pool().end + kAddressesLeft;
  e.config.limit_bytes = 2 * MiB;
}

TEST(InsideBestFit, ABlockStaysForWantOfAPageOnlyIfItsOwnCannotBeMappedElsewhere) {
  const auto with_a_page = [](Evidence& e) {
    stay_for_want_of_a_page<0>(e);
    e.config.limit_bytes = 4 * MiB;
  };
  expect_verdicts(Invariant::best_fit, "alloc a 2MiB\nalloc b 2MiB movable\nfree a\ntrim\ncompact",
                  {{kAllowed, stay_for_want_of_a_page<2 * MiB - 1>},
                   {"could have gone to 0", stay_for_want_of_a_page<2 * MiB>},
                   {"could have gone to 0", with_a_page}});
}

template <bool kRemapped, bool kGrown, bool kFaulted>
void misplace_after(Evidence& e) {
  e.block(0).size += 256;
  e.after.stats.remaps += kRemapped ? 1 : 0;
  e.pool().end += kGrown ? 2 * MiB : 0;
  e.step.faulted = kFaulted;
}

TEST(InsideBestFit, OnlyBlocksThatAFaultStrandedAtTheTailAreNotJudged) {
  expect_verdicts(Invariant::best_fit, kGapBelowTwo + "compact",
                  {{kAllowed, misplace_after<true, true, true>},
                   {"the model has", misplace_after<false, true, true>},
                   {"the model has", misplace_after<true, false, true>},
                   {"the model has", misplace_after<true, true, false>}});
}

TEST(InsideBestFit, CompactionIsTheLastResortOfARequest) {
  const auto just_fit = [](Evidence& e) {
    e.mock.occupy(0, 2 * MiB);
    e.before.pools[0].limit = 6 * MiB;
    e.step.request.bytes = 3 * MiB;
  };
  expect_verdicts(Invariant::best_fit,
                  "capacity 8MiB\noccupy 4MiB\n" + kGapBelowTwo + "alloc d 2MiB",
                  {{"may not compact", [](Evidence& e) { e.config.native_compact = false; }},
                   {"fitted at 3145728", just_fit}});
}

TEST(InsideEffort, TheHotPathCallsNoDriver) {
  const auto query = [](Evidence& e) { e.add_call(Call::query_event); };
  expect_verdicts(Invariant::terminates, "alloc a 1\nfree a", {{"a free made 1", query}});
  expect_verdicts(Invariant::terminates, "alloc a 1MiB\nalloc b 1MiB",
                  {{"the cache could serve made 1", query}});
}

template <Call kWait, Bytes kAddressesLeft = TiB, std::size_t kSpares = 0>
void wait_with(Evidence& e) {
  e.add_call(kWait);
  e.before.pools[0].limit = e.before.pools[0].end + kAddressesLeft;
  e.before.spares.resize(kSpares);
}

TEST(InsideEffort, ADeviceWithRoomIsNotWaitedFor) {
  const auto wait_twice = [](Evidence& e) {
    e.add_call(Call::synchronize_stream);
    e.add_call(Call::synchronize_device);
  };
  expect_verdicts(Invariant::terminates, "capacity 8MiB\nalloc a 2MiB\nalloc b 2MiB",
                  {{"which had room", wait_with<Call::synchronize_stream>},
                   {"which had room", wait_with<Call::synchronize_device, 2 * MiB>},
                   {"which had room", wait_twice},
                   {kAllowed, wait_with<Call::synchronize_device, 2 * MiB - 1>},
                   {kAllowed, wait_with<Call::synchronize_device, TiB, 1>}});
}

}  // namespace
}  // namespace vmmref
