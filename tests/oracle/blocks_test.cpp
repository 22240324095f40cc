// The outside checks of the blocks that a subject gives out, and of the calls that fail.
#include "oracle/judge/runner.h"
#include "oracle/quirks.h"

namespace vmmref {
namespace {

Quirks granting(Address (*change)(Address)) {
  return {.allocated = [=](Answer& a) { a.grant.address = change(a.grant.address); }};
}

TEST(DisjointMonitor, EachWayOfBreakingItHasItsCause) {
  const std::string body = "alloc a 256\nalloc b 256";
  const auto run = [&](Address (*change)(Address)) { return run_with(granting(change), body); };
  EXPECT_TRUE(finds(run([](Address) { return Address{0}; }), "disjoint", "cannot hold"));
  EXPECT_TRUE(finds(run([](Address) { return ~Address{255}; }), "disjoint", "cannot hold"));
  EXPECT_TRUE(finds(run([](Address at) { return at + 128; }), "disjoint.misaligned"));
  EXPECT_TRUE(finds(run([](Address at) { return at & ~Address{511}; }), "disjoint", "overlaps a"));
  EXPECT_TRUE(finds(run_with({.refuses = [](const Request&) { return true; }}, "alloc a 0"),
                    "disjoint", "asked for no memory"));
}

void unmap_first_page(Answer& a) {
  (void)a.driver.synchronize_device(0);
  (void)a.driver.unmap(0, a.grant.address, 2 * MiB);
}

/// Harms the first block in the call that asks for the second.
Quirks harming(void (*harm)(Answer&)) {
  return {.allocated = [harm, first = Grant{}](Answer& a) mutable {
    if (first.address == 0) return void(first = a.grant);
    Answer victim{a.driver, a.request, {}, first};
    harm(victim);
  }};
}

void overwrite(Answer& a) {
  (void)dynamic_cast<Testbed&>(a.driver).fill(0, a.grant.address, 1, Tag{999}, Stream::legacy);
}
void revoke_access(Answer& a) {
  (void)a.driver.synchronize_device(0);
  (void)dynamic_cast<MockDriver&>(a.driver).protect(0, a.grant.address, 2 * MiB, Protection::none);
}
/// Puts the memory of the block's first page behind its second page too.
void alias_second_page(Answer& a) {
  const Address second = a.grant.address + 2 * MiB;
  const Memory memory = dynamic_cast<MockDriver&>(a.driver).locate(a.grant.address)->mapping.memory;
  (void)a.driver.synchronize_device(0);
  (void)a.driver.unmap(0, second, 2 * MiB);
  (void)a.driver.map(0, second, 2 * MiB, 0, memory);
  (void)a.driver.set_access(0, second, 2 * MiB);
}

TEST(BlockMonitors, HarmToALiveBlockIsFoundByItsFreeAtTheLatest) {
  const std::string body = "alloc a 4MiB\nalloc b 1\nfree a";
  EXPECT_TRUE(finds(run_with(harming(unmap_first_page), body), "accessible", "block a"));
  EXPECT_TRUE(finds(run_with(harming(revoke_access), body), "accessible", "block a"));
  EXPECT_TRUE(finds(run_with(harming(overwrite), body), "contents", "1 of the 4194304 bytes"));
  EXPECT_TRUE(finds(run_with(harming(alias_second_page), body), "disjoint.aliased"));
}

TEST(FailureAtomicMonitor, ACallThatFailsHarmsNoBlock) {
  const std::string body = "capacity 8MiB\nalloc a 4MiB\nalloc b 9MiB";
  EXPECT_TRUE(finds(run_with(harming(unmap_first_page), body), "failure-atomic.harm", "mapped"));
  EXPECT_TRUE(finds(run_with(harming(overwrite), body), "failure-atomic.harm", "changed"));
  EXPECT_TRUE(finds(run_with(harming(alias_second_page), body), "disjoint.aliased"));
}

// No subject can bring this about, as the mock and the mirror give a note with each refusal.
TEST(AccessibleMonitor, WorkThatCannotBeQueuedIsAViolationUnlessANoteSaysWhy) {
  const Program program = program_of("");
  Runner runner(program, reference_subject());
  const Excuses excuses(program, runner.app());
  RunResult result;
  const RunOptions options;
  Watched watched{runner.app(), excuses, result, options};
  const auto rows = monitor_rows();
  const auto row = std::find_if(rows.begin(), rows.end(), [](const MonitorRow& each) {
    return each.invariant == Invariant::accessible;
  });
  const auto monitor = std::get<MakeMonitor>(row->monitor)(watched, row->invariant);

  Step step{.status = {Status::Code::driver_error, "refused"}};
  EXPECT_THROW(monitor->worked(step), Violation);
  step.notes.push_back({Note::Kind::misuse, "a kernel: wrong"});
  EXPECT_NO_THROW(monitor->worked(step));
}

TEST(ContentsMonitor, WhatTheGpuCountsIsJudgedAtTheEnd) {
  MockDriver gpu;
  const auto overwrite_on_gpu = [&](Answer&) {
    std::vector<Mapping> mappings;
    gpu.list_mappings(0, mappings);
    Answer victim{gpu, {}, {}, {mappings.at(0).address}};
    overwrite(victim);
  };
  EXPECT_TRUE(finds(run_with({.allocated = overwrite_on_gpu}, "alloc a 256\nalloc b 256",
                             {.gpu = &gpu, .patient = false}),
                    "contents", "1 bytes of live blocks changed on GPU 0"));
}

Quirks answering(Status::Code code, Shows shows = Shows::bytes) {
  return {.shows = shows, .allocated = [=](Answer& a) {
            if (!a.status.ok()) a.status = {code, "failed"};
          }};
}

TEST(FailureAtomicMonitor, AnErrorHasItsCauseInThatCall) {
  using enum Status::Code;
  const std::string full = "capacity 2MiB\nalloc a 3MiB";
  const std::string fault = "fail cuMemMap 1+\nalloc a 1";
  const std::string loss = "fail cuMemMap 1 code=700\nalloc a 1";
  for (const Status::Code code : {driver_error, device_lost, invalid_argument})
    EXPECT_TRUE(finds(run_with(answering(code), full), "failure-atomic.error", "this alloc"));
  EXPECT_TRUE(is_silent(run_with(answering(driver_error), fault)));
  EXPECT_TRUE(finds(run_with(answering(device_lost), fault), "failure-atomic.error"));
  EXPECT_TRUE(is_silent(run_with(answering(device_lost), loss)));
  EXPECT_TRUE(finds(run_with(answering(driver_error), loss), "failure-atomic.error"));
}

TEST(FailureAtomicMonitor, ADeviceWithoutVirtualMemoryExplainsOnlySomebodyElsesError) {
  const auto needs_vmm = [](Answer& a) {
    Memory memory{};
    if (a.driver.create(0, 2 * MiB, memory) != Result::success)
      a.status = {Status::Code::driver_error, "no VMM"};
  };
  const std::string body = "capacity 2MiB\ndriver no-vmm\nalloc a 3MiB";
  EXPECT_TRUE(is_silent(run_with({.allocated = needs_vmm}, body, {.close = false})));
  EXPECT_TRUE(finds(run_with({.shows = Shows::insides, .allocated = needs_vmm}, body),
                    "failure-atomic.error"));
}

TEST(FailureAtomicMonitor, AFreeNeedsNoMemory) {
  const auto run_out = [](Answer& a) { a.status = {Status::Code::out_of_memory, "no"}; };
  EXPECT_TRUE(finds(run_with({.freed = run_out}, "alloc a 1\nfree a"), "failure-atomic", "a free"));
}

TEST(FailureAtomicMonitor, OnlySomebodyElsesCacheMayServeALostDevice) {
  const auto from_cache = [last = Address{0}](Answer& a) mutable {
    if (a.status.ok()) last = a.grant.address;
    if (a.request.bytes != 256) return;
    a.status = {};
    a.grant.address = last + 256;
  };
  const std::string body = "alloc a 1\nfail cuMemMap 1 code=700\nalloc b 4MiB\nalloc c 256";
  EXPECT_TRUE(finds(run_with({.shows = Shows::insides, .allocated = from_cache}, body),
                    "failure-atomic", "on a lost device"));
  EXPECT_TRUE(is_silent(run_with({.allocated = from_cache}, body, {.close = false})));
}

TEST(HandlesMonitor, EachMoveIsReportedAsItWas) {
  const auto run = [](void (*change)(std::vector<Move>&)) {
    return run_with({.shows = Shows::insides, .moves = change},
                    "alloc a 1MiB\nalloc b 1MiB movable\nfree a\ncompact");
  };
  const std::string_view words = "not reported so";
  EXPECT_TRUE(finds(run([](auto& moves) { ++moves[0].handle.id; }), "handles", words));
  EXPECT_TRUE(finds(run([](auto& moves) { ++moves[0].from; }), "handles", words));
  EXPECT_TRUE(finds(run([](auto& moves) { ++moves[0].to; }), "handles", words));
  EXPECT_TRUE(finds(run([](auto& moves) { --moves[0].bytes; }), "handles", words));
  EXPECT_TRUE(finds(run([](auto& moves) {
                      moves.push_back({{moves[0].handle.id + 1}, 1, 2, 3});
                    }),
                    "handles", "1 blocks moved, but 2 moves"));
}

TEST(NoteMonitors, TheCauseIsTheCallOrTheKindOfWork) {
  const auto note = [](Note::Kind kind, const char* text) {
    const auto add = [=](Answer& a) { dynamic_cast<MockDriver&>(a.driver).add_note({kind, text}); };
    return run_with({.allocated = add}, "alloc a 1");
  };
  EXPECT_TRUE(finds(note(Note::Kind::misuse, "cuMemMap: wrong"), "legal-calls.cuMemMap"));
  EXPECT_TRUE(finds(note(Note::Kind::race, "a write races"), "ordered.write"));
}

TEST(TerminatesMonitor, AnExceptionIsAViolation) {
  const auto give_up = [](Answer&) { throw std::logic_error("gave up"); };
  EXPECT_TRUE(finds(run_with({.allocated = give_up}, "alloc a 1"), "terminates.calls", "gave up"));
}

TEST(TerminatesMonitor, TheAllowanceOfCallsGrowsWithPagesBlocksAndClimbs) {
  const auto run = [](int calls) {
    const auto chatter = [=](Answer& a) {
      Bytes bytes = 0;
      for (int i = 0; a.request.bytes == 2 && i < calls; ++i) (void)a.driver.free_bytes(0, bytes);
    };
    return run_with({.allocated = chatter}, "capacity 4MiB\nalloc a 1\nfree a on-oom\nalloc b 2",
                    {.close = false});
  };
  constexpr int kAllowed = (4352 + 16 * 2 + 8 * 2) * 3;
  EXPECT_TRUE(is_silent(run(kAllowed)));
  EXPECT_TRUE(finds(run(kAllowed + 1), "terminates.calls"));
}

template <bool kFits>
struct AlwaysSays : Opaque {
  using Opaque::Opaque;
  std::optional<Expected<bool>> fits(std::span<const PlannedRequest> /*batch*/) override {
    return kFits;
  }
};

TEST(DryRunMonitor, EitherWrongAnswerIsFoundUnlessSomethingElseInterferes) {
  const auto says_yes = [](const std::string& start) {
    const std::string batch = "dry-run\nalloc b 9MiB\nalloc c 1";
    return run_on<AlwaysSays<true>>(program_of("capacity 8MiB\n" + start + batch));
  };
  EXPECT_TRUE(finds(says_yes(""), "dry-run", "would fit, and it did not"));
  EXPECT_TRUE(finds(run_on<AlwaysSays<true>>(regression_program("dry-run")), "dry-run"));
  EXPECT_TRUE(finds(says_yes("occupy 2MiB\n"), "dry-run"));
  EXPECT_TRUE(finds(says_yes("alloc a 8MiB\n"), "dry-run"));
  EXPECT_TRUE(finds(says_yes("fail cuMemMap 1\nalloc a 1\n"), "dry-run"));
  EXPECT_TRUE(is_silent(says_yes("occupy 8MiB\n")));
  EXPECT_TRUE(is_silent(says_yes("fail cuMemMap 1\n")));
  EXPECT_TRUE(is_silent(run_on<AlwaysSays<true>>(
      program_of("capacity 8MiB\nfail cuMemMap 1\ndry-run\nalloc a 1\nalloc b 9MiB"))));
  EXPECT_TRUE(finds(run_on<AlwaysSays<false>>(program_of("dry-run\nalloc a 1")), "dry-run",
                    "would not fit, and it did"));
}

TEST(Judgements, EachInvariantSaysHowOftenItWasPutToTheTest) {
  const RunResult result =
      run_with({.free_space = [] { return FreeSpace{}; }},
               "capacity 2MiB\ndry-run\nalloc a 1\nalloc b 1\nalloc c 3MiB\nfree a\nfree b\ntrim",
               {.close = false});
  using enum Invariant;
  // The set-up is a step too, and the refused request is made again before and after a trim.
  for (const auto& [invariant, times] : {std::pair(terminates, 8U),
                                         {ordered, 8},
                                         {disjoint, 2},
                                         {accessible, 2},
                                         {contents, 2},
                                         {honest_oom, 2},
                                         {failure_atomic, 1},
                                         {oom_report, 1},
                                         {no_leak, 1},
                                         {dry_run, 1}})
    EXPECT_EQ(times_judged(result, invariant), times) << name_of(invariant);
  // Only some of the steps call the driver.
  EXPECT_GT(times_judged(result, legal_calls), 0U);
  EXPECT_LT(times_judged(result, legal_calls), 8U);
}

}  // namespace
}  // namespace vmmref
