// The inside checks of a request that fails: whether it had to, and what its report says.
#include "oracle/evidence.h"

namespace vmmref {
namespace {

using OomCause = OomReport::Cause;

/// With one more page, `b` would fill the device exactly.
const std::string kOnePageShort = "occupy 4MiB\nalloc a 2MiB\nalloc b 4MiB";
/// Both holes together would hold `e` exactly.
const std::string kTwoHoles =
    "capacity 4MiB\nalloc a 1MiB\nalloc b 1MiB\nalloc c 1MiB\nalloc d 1MiB\nfree a\nfree c\n"
    "alloc e 2MiB";

void gain_a_page(Evidence& e) { e.mock.occupy(0, 2 * MiB); }
void blame_addresses(Evidence& e) { e.code = Status::Code::out_of_addresses; }

TEST(InsidePromise, ARequestFailsOnlyIfItCannotFit) {
  for (const char* config : {"remap:True", "remap:False"}) {
    expect_verdicts(Invariant::honest_oom,
                    "capacity 8MiB\nconfig " + std::string(config) + "\n" + kOnePageShort,
                    {{"need 3 pages in all, and 3 can be had", gain_a_page}});
  }
  expect_verdicts(Invariant::honest_oom, "capacity 8MiB\nconfig system_path:True\n" + kOnePageShort,
                  {{"would have given 4194304 bytes", gain_a_page}});
  expect_verdicts(
      Invariant::honest_oom, kTwoHoles,
      {{"without waiting", [](Evidence& e) { e.block(0).state = Block::State::pending; }},
       {"without waiting", [](Evidence& e) { e.block(0).state = Block::State::held; }}});
}

TEST(InsidePromise, ALimitThatIsJustReachedIsNoReasonToFail) {
  expect_verdicts(Invariant::honest_oom,
                  "config system_path:True,limit:4MiB\nalloc a 2MiB\nalloc b 4MiB",
                  {{"would have given", [](Evidence& e) { e.config.limit_bytes = 6 * MiB; }},
                   {kAllowed, [](Evidence& e) { e.config.limit_bytes = 6 * MiB - 1; }}});
}

template <void (*kForge)(Evidence&)>
void without_pools(Evidence& e) {
  e.after.pools.clear();
  kForge(e);
}

TEST(InsidePromise, AnEmptyDeviceServesWhatItHasRoomFor) {
  expect_verdicts(Invariant::honest_oom, "capacity 4MiB\noccupy 4MiB\nalloc a 2MiB",
                  {{"on an empty device", without_pools<gain_a_page>},
                   {"on an empty device", without_pools<blame_addresses>}});
}

template <Bytes kLimit>
void run_out_of_addresses_at(Evidence& e) {
  blame_addresses(e);
  e.pool().limit = kLimit;
}

TEST(InsidePromise, AddressesRunOutOnlyAtTheArenasLimit) {
  expect_verdicts(Invariant::honest_oom, kTwoHoles,
                  {{"fits at 4194304", run_out_of_addresses_at<6 * MiB>},
                   {kAllowed, run_out_of_addresses_at<6 * MiB - 1>}});
}

template <Bytes kWanted, Call kOnlyCall>
void want_addresses(Evidence& e) {
  e.config.address_reservation_bytes = kWanted;
  e.step.calls.clear();
  e.add_call(kOnlyCall);
}

TEST(InsidePromise, EmptyPoolsWithFewerAddressesThanWantedAreReservedAnew) {
  const std::string start = "config address_reservation:4MiB\n";
  expect_verdicts(Invariant::honest_oom, start + "probe 1\nalloc b 6MiB",
                  {{"not reserved anew", want_addresses<6 * MiB, Call::free_bytes>},
                   {kAllowed, want_addresses<4 * MiB, Call::free_bytes>},
                   {kAllowed, want_addresses<6 * MiB, Call::reserve>}});
  expect_verdicts(Invariant::honest_oom, start + "alloc a 1\nalloc b 6MiB",
                  {{kAllowed, want_addresses<6 * MiB, Call::free_bytes>}});
}

/// The device's one page is at the top of a full arena, with half of it live.
void strand(Evidence& e) {
  e.block(0).offset = 3 * MiB;
  e.after.stats.allocated_bytes.current = e.block(0).size = 1 * MiB;
  e.pool().blocks.insert(e.pool().blocks.begin(), {0, 3 * MiB});
  e.pool().end = e.pool().limit = 4 * MiB;
}

template <bool kCompacts, bool kAddresses, std::uint64_t kPins = 0>
void strand_with(Evidence& e) {
  strand(e);
  e.config.native_compact = kCompacts;
  if (kAddresses) blame_addresses(e);
  e.block(1).pins = kPins;
}

TEST(InsidePromise, MovableBlocksThatWouldFitWhenPackedAreNoReasonToFail) {
  const auto with_addresses = [](Evidence& e) {
    strand(e);
    e.pool().limit = TiB;
  };
  expect_verdicts(Invariant::honest_oom, "capacity 2MiB\nalloc a 2MiB movable\nalloc b 1MiB",
                  {{"would fit in 1 of 1 pages", strand},
                   {"compaction left", with_addresses},
                   {kAllowed, strand_with<false, false>},
                   {kAllowed, strand_with<true, false, 1>},
                   {kAllowed, strand_with<true, true>},
                   {"said to have run out", strand_with<true, true, 1>},
                   {"said to have run out", strand_with<false, true>}});
}

template <auto kField>
void overstate(Evidence& e) {
  ++(e.report.*kField);
}

TEST(InsideReport, EachFigureIsTheStates) {
  const auto hide_free_memory_after_a_fault = [](Evidence& e) {
    e.report.device_free_bytes.reset();
    e.step.faulted = true;
  };
  expect_verdicts(Invariant::oom_report, kTwoHoles,
                  {{"gives max_free", overstate<&OomReport::max_free_bytes>},
                   {"gives total_free", overstate<&OomReport::total_free_bytes>},
                   {"gives backed free", overstate<&OomReport::backed_free_bytes>},
                   {"gives allocated", overstate<&OomReport::allocated_bytes>},
                   {"gives pinned", overstate<&OomReport::pinned_bytes>},
                   {"gives pending", overstate<&OomReport::pending_bytes>},
                   {"pending as 0, and it is 1048576",
                    [](Evidence& e) { e.block(0).state = Block::State::pending; }},
                   {"gives reserved", overstate<&OomReport::reserved_bytes>},
                   {"gives the request", overstate<&OomReport::request_bytes>},
                   {"gives the device as", overstate<&OomReport::device>},
                   {"gives the device's size", overstate<&OomReport::device_total_bytes>},
                   {"gives the page size", overstate<&OomReport::page_bytes>},
                   {"gives the limit", [](Evidence& e) { e.report.limit_bytes = 1; }},
                   {"'remap tried'", [](Evidence& e) { e.report.tried.remap = false; }},
                   {"'compaction tried'", [](Evidence& e) { e.report.tried.compaction = false; }},
                   {"the time waited", [](Evidence& e) { ++e.report.tried.waited_ms; }},
                   {"free memory", [](Evidence& e) { e.report.device_free_bytes = 1; }},
                   {"free memory", [](Evidence& e) { e.report.device_free_bytes.reset(); }},
                   {kAllowed, hide_free_memory_after_a_fault}});
}

/// A peak of 0 is the true one.
template <OomCause kCause, Bytes kPeak = 0>
void blame(Evidence& e) {
  e.report.cause = kCause;
  if (kPeak != 0) e.after.stats.reserved_bytes.peak = kPeak;
}

TEST(InsideReport, TheCauseFollowsFromTheFigures) {
  using enum OomReport::Cause;
  expect_verdicts(Invariant::oom_report, kTwoHoles,
                  {{"disagree on what ran out", blame<address_space>},
                   {"disagree on what ran out", blame_addresses},
                   {"and there is none", blame<limit>},
                   {"device-full, with 4194304 bytes needed", blame<device_full>},
                   {"device-full, with 4194304 bytes needed", blame<device_full, 6 * MiB>}});
  expect_verdicts(Invariant::oom_report,
                  "capacity 8MiB\nconfig limit:4MiB\nalloc a 1\nalloc b 4MiB",
                  {{"device-full, with 2097408 more", blame<device_full>},
                   {"device-full, with 2097408 more", blame<device_full, 6 * MiB>}});
  expect_verdicts(Invariant::oom_report, "capacity 8MiB\nconfig limit:8MiB\nalloc a 9MiB",
                  {{"limit, with 9437184 more", blame<limit>}});
}

TEST(InsideReport, BesideAnotherProcessTheCauseMayBeThatOfWhenItHadMore) {
  using enum OomReport::Cause;
  expect_verdicts(Invariant::oom_report, "capacity 8MiB\nconfig limit:7MiB\n" + kOnePageShort,
                  {{"fragmentation, with 6291456 bytes", blame<fragmentation>},
                   {"fragmentation, with 6291456 bytes", blame<fragmentation, 6 * MiB - 1>},
                   {kAllowed, blame<fragmentation, 6 * MiB>},
                   {"limit, with 4194304 more", blame<limit>},
                   {"limit, with 4194304 more", blame<limit, 5 * MiB>},
                   {kAllowed, blame<limit, 5 * MiB + 1>}});
}

}  // namespace
}  // namespace vmmref
