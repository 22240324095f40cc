// The inside checks of the allocator's books: its pages, owners, figures and holdings.
#include "oracle/evidence.h"

namespace vmmref {
namespace {

const std::string kTwoPages = "alloc a 1MiB\nalloc b 3MiB";
const std::string kSystemBlocks = "config system_path:True\nalloc a 1MiB\nalloc b 1MiB";

void forget_last_page(Evidence& e) {
  e.after.spares.push_back(e.after.pages.back().memory);
  e.after.pages.pop_back();
}

void list_unmapped_page(Evidence& e) {
  Memory memory{};
  ASSERT_EQ(e.mock.create(0, 2 * MiB, memory), Result::success);
  e.after.pages.push_back({4 * MiB, memory});
  e.after.backed[0].end += 2 * MiB;
}

void add_run(std::vector<Snapshot::Run>& runs, Bytes begin, Bytes end) {
  runs.push_back({begin, end});
}

TEST(InsideBacking, TheBooksAreTheDrivers) {
  expect_verdicts(
      Invariant::backing, kTwoPages,
      {{"bytes of addresses", [](Evidence& e) { e.pool().limit += 2 * MiB; }},
       {"and 1 events", [](Evidence& e) { ++e.after.events; }},
       {"whether the device is lost", [](Evidence& e) { e.after.lost = true; }},
       {"3 handles are not", [](Evidence& e) { e.after.spares.push_back(Memory{99}); }},
       {"offset 0 is not on the books", [](Evidence& e) { e.after.pages[0].offset = 1; }},
       {"offset 0 is not on the books", [](Evidence& e) { e.after.page_bytes *= 2; }},
       {"offset 0 is not on the books", [](Evidence& e) { e.after.backed[0].begin = 1; }},
       {"offset 0 is not on the books",
        [](Evidence& e) { std::swap(e.after.pages[0].memory, e.after.pages[1].memory); }},
       {"offset 2097152 is not on the books", [](Evidence& e) { --e.after.backed[0].end; }},
       {"offset 2097152 is not on the books", forget_last_page},
       {"has not mapped", list_unmapped_page},
       {"has not mapped", [](Evidence& e) { ++e.after.backed[0].end; }},
       {"has not mapped", [](Evidence& e) { add_run(e.after.stale, 8 * MiB, 10 * MiB); }},
       {"empty or touches", [](Evidence& e) { add_run(e.after.backed, 8 * MiB, 8 * MiB); }},
       {"empty or touches", [](Evidence& e) { add_run(e.after.backed, 4 * MiB, 6 * MiB); }}});
}

TEST(InsideBacking, BlocksLieOnPagesAndPagesInTheArena) {
  const auto revoke = [](Evidence& e) {
    ASSERT_EQ(e.mock.protect(0, e.after.base, 2 * MiB, Protection::none), Result::success);
  };
  expect_verdicts(Invariant::backing, kTwoPages,
                  {{"are not accessible", revoke},
                   {"beyond the arena", [](Evidence& e) { --e.pool().end; }},
                   {"in use and not backed", [](Evidence& e) { ++e.block(1).size; }}});
}

template <bool kRemap, bool kCompact>
void count_remap_under(Evidence& e) {
  e.before.pages[0].memory = Memory{99};
  ++e.after.stats.remaps;
  e.config.remap = kRemap;
  e.config.native_compact = kCompact;
}

TEST(InsideBacking, APageLeavesItsPlaceOnlyByARemapThatIsAllowed) {
  expect_verdicts(
      Invariant::backing, kTwoPages,
      {{"not mapped elsewhere", [](Evidence& e) { e.before.pages[0].memory = Memory{99}; }},
       {"not mapped elsewhere", [](Evidence& e) { e.before.pages[0].offset = 8 * MiB; }},
       {"with remapping off", count_remap_under<false, false>},
       {kAllowed, count_remap_under<true, false>},
       {kAllowed, count_remap_under<false, true>}});
  expect_verdicts(Invariant::backing, kTwoPages + "\ncompact",
                  {{kAllowed, count_remap_under<false, false>}});
}

TEST(InsideBacking, OnTheSystemPathEachBlockIsOneOfTheDrivers) {
  expect_verdicts(Invariant::backing, kSystemBlocks,
                  {{"1 blocks, and the driver 2", [](Evidence& e) { e.pool().blocks.pop_back(); }},
                   {"is not the driver's", [](Evidence& e) { --e.block(0).offset; }},
                   {"is not the driver's", [](Evidence& e) { ++e.block(1).size; }}});
}

TEST(InsideOwners, TheLiveBlocksAndTheApplicationsMatchOneToOne) {
  expect_verdicts(
      Invariant::handles, "alloc a 1000 movable\nalloc b 1MiB stream=1\nuse b stream=2\npin a",
      {{"size, handle or pins for a", [](Evidence& e) { ++e.block(0).requested_bytes; }},
       {"size, handle or pins for a", [](Evidence& e) { e.block(0).size = 999; }},
       {"size, handle or pins for a", [](Evidence& e) { ++e.block(0).handle; }},
       {"size, handle or pins for a", [](Evidence& e) { e.block(0).pins = 0; }},
       {"wrong streams for b", [](Evidence& e) { e.block(1).other_streams.clear(); }},
       {"wrong streams for b", [](Evidence& e) { e.block(1).stream = Stream::legacy; }},
       {"has an owner", [](Evidence& e) { e.block(2).handle = 1; }},
       {"has an owner", [](Evidence& e) { e.block(2).pins = 1; }},
       {"has an owner", [](Evidence& e) { e.block(2).requested_bytes = 1; }},
       {"no allocation is at", [](Evidence& e) { ++e.block(1).offset; }},
       {"does not lead", [](Evidence& e) { e.after.handles.clear(); }},
       {"does not lead", [](Evidence& e) { ++e.after.handles[0].handle; }},
       {"does not lead", [](Evidence& e) { ++e.after.handles[0].address; }},
       {"has no block", [](Evidence& e) { e.after.handles.push_back({~0ULL}); }},
       {"has no block", [](Evidence& e) { e.block(1) = {}; }}});
}

template <bool kFaulted, std::size_t kMoves>
void count_another_growth(Evidence& e) {
  ++e.after.stats.growths;
  e.step.faulted = kFaulted;
  e.step.moves.resize(kMoves);
}

TEST(InsideFigures, AllocatedBytesTheLimitAndGrowthsFollowFromTheBlocks) {
  expect_verdicts(
      Invariant::stats, "config limit:4MiB\n" + kTwoPages,
      {{"the live blocks have", [](Evidence& e) { ++e.after.stats.allocated_bytes.current; }},
       {"over the limit", [](Evidence& e) { ++e.after.stats.reserved_bytes.peak; }},
       {"0 growths were counted for 1", [](Evidence& e) { --e.after.stats.growths; }},
       {"2 growths were counted for 1", count_another_growth<true, 0>},
       {"2 growths were counted for 1", count_another_growth<false, 1>},
       {kAllowed, count_another_growth<true, 1>}});
  expect_verdicts(Invariant::stats, kSystemBlocks,
                  {{"0 growths were counted for 1", [](Evidence& e) { --e.after.stats.growths; }}});
}

void gain_spare(Evidence& e) { e.after.spares.push_back(Memory{99}); }
void gain_stale_run(Evidence& e) { add_run(e.after.stale, 8 * MiB, 10 * MiB); }
void keep_spare(Evidence& e) {
  gain_spare(e);
  e.before.spares = e.after.spares;
}
void keep_stale_run(Evidence& e) {
  gain_stale_run(e);
  e.before.stale = e.after.stale;
}
template <Step::Kind kKind, std::size_t kCallsMade>
void keep_spare_in(Evidence& e) {
  keep_spare(e);
  e.step.kind = kKind;
  e.step.calls.resize(kCallsMade);
}

TEST(InsideHoldings, WhatAFaultLeftOverGoesBackOnceTheDriverIsCalled) {
  using enum Step::Kind;
  const std::string_view kept = "could have been given back";
  expect_verdicts(Invariant::no_leak, "alloc a 1\nalloc b 1",
                  {{kept, gain_spare},
                   {kept, gain_stale_run},
                   {kAllowed, keep_spare},
                   {kAllowed, keep_stale_run},
                   {kept, keep_spare_in<allocate, 1>},
                   {kept, keep_spare_in<trim, 0>},
                   {kept, keep_spare_in<compact, 0>},
                   {kAllowed, keep_spare_in<retire, 1>},
                   {kAllowed, keep_spare_in<dry_run, 1>}});
  expect_verdicts(Invariant::no_leak, kSystemBlocks,
                  {{kept, [](Evidence& e) { e.block(0).state = Block::State::held; }}});
}

TEST(InsideHoldings, ATrimKeepsOnlyThePagesOfLiveBlocks) {
  expect_verdicts(Invariant::no_leak, kTwoPages + "\nfree b\ntrim",
                  {{"kept 1 events", [](Evidence& e) { ++e.after.events; }},
                   {"2 pages where", [](Evidence& e) { e.after.pages = e.before.pages; }}});
  expect_verdicts(Invariant::no_leak, "alloc a 1\nfree a\ntrim",
                  {{"of empty pools", [](Evidence& e) { e.after.pools = e.before.pools; }}});
}

}  // namespace
}  // namespace vmmref
