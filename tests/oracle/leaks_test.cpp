// `no-leak`, from outside: what a trim leaves, and what grows as a cycle is repeated.
#include "oracle/quirks.h"

namespace vmmref {
namespace {

using Leak = void (Answer::*)() const;

/// Leaks at every `period`-th free, until it has done so `most` times.
Quirks leaking(Leak leak, int period = 1, int most = 1 << 30) {
  return {.freed = [=, frees = 0](Answer& a) mutable {
    if (++frees % period == 0 && frees / period <= most) (a.*leak)();
  }};
}

Quirks without_trim(Quirks quirks) {
  quirks.abilities.trim = false;
  return quirks;
}

TEST(NoLeakMonitor, ATrimWithNothingLiveIsJudgedAtOnce) {
  const auto run = [](const std::string& body) {
    Quirks quirks = leaking(&Answer::leak_memory);
    quirks.abilities.pools = true;
    return run_with(quirks, body, {.close = false});
  };
  for (const char* body : {"probe 1\ntrim", "probe 1\ntrim device=0", "probe 1 device=1\ntrim",
                           "probe 1\nfail cuMemUnmap 1\ntrim\ntrim"})
    EXPECT_TRUE(finds(run(body), "no-leak", "still holds 2097152 bytes")) << body;
  for (const char* body : {"probe 1\ncompact", "probe 1\nalloc a 1\ntrim", "probe 1 pool=1\ntrim",
                           "probe 1\ntrim device=1", "probe 1\nfail cuMemUnmap 1\ntrim"})
    EXPECT_TRUE(is_silent(run(body))) << body;
}

TEST(NoLeakMonitor, ALeakIsFoundHoweverSeldomALapHasIt) {
  for (const int period : {2, 100}) {
    for (const Leak leak : {&Answer::leak_event, &Answer::leak_addresses}) {
      EXPECT_TRUE(finds(run_with(leaking(leak, period), "probe 1", {}), "no-leak.growth"))
          << period;
    }
  }
  EXPECT_TRUE(finds(run_with(without_trim(leaking(&Answer::leak_memory, 100)), "probe 1", {}),
                    "no-leak.growth"));
}

TEST(NoLeakMonitor, APoolThatFillsUpByHalfOfTheLapsIsNoLeak) {
  // The program's own free and the cycle before the `repeat` come first.
  const auto run = [](int laps) {
    return run_with(leaking(&Answer::leak_event, 1, 2 + laps), "probe 1");
  };
  EXPECT_TRUE(is_silent(run(512)));
  EXPECT_TRUE(finds(run(513), "no-leak.growth", "515 events"));
}

TEST(NoLeakMonitor, AHastyRunJudgesAFullCycleAfterSixteenLaps) {
  const auto run = [](int leaks, const std::string& laps) {
    RunOptions options{.close = false};
    options.hasty = true;
    const Program program = program_of("probe 1\nsync\nrepeat " + laps + " last=2");
    return executor_of(leaking(&Answer::leak_event, 1, 1 + leaks))(program, options);
  };
  EXPECT_TRUE(finds(run(9, "1024"), "no-leak.growth"));
  EXPECT_TRUE(is_silent(run(8, "1024")));
  EXPECT_TRUE(is_silent(run(64, "64")));
}

TEST(NoLeakMonitor, EachDoublingOfTheLapsCountsAsAJudgement) {
  const RunResult result = run_with({}, "probe 1\nsync\nrepeat 16 last=2", {.close = false});
  EXPECT_EQ(times_judged(result, Invariant::no_leak), 4U);
}

TEST(NoLeakMonitor, GrowthThatComesOnceAndLateIsNoLeak) {
  EXPECT_TRUE(is_silent(run_with(leaking(&Answer::leak_event, 600, 1),
                                 "probe 1\nsync\nrepeat 1024 last=2", {.close = false})));
}

TEST(NoLeakMonitor, GrowthAtEachOfTheLastTwoLooksIsALeak) {
  EXPECT_TRUE(finds(run_with(leaking(&Answer::leak_event, 300, 2),
                             "probe 1\nsync\nrepeat 1024 last=2", {.close = false}),
                    "no-leak.growth"));
}

TEST(NoLeakMonitor, ALeakThatFillsTheDeviceIsFoundThoughItCannotGrow) {
  const auto take_a_page = [](Answer& a) {
    Memory memory{};
    if (a.status.ok() && a.driver.create(0, 2 * MiB, memory) != Result::success)
      a.status = {Status::Code::out_of_memory, "full"};
  };
  const auto run = [&](int pages) {
    return run_with(without_trim({.allocated = take_a_page}),
                    "capacity " + std::to_string(2 * pages) + "MiB\nprobe 1");
  };
  EXPECT_TRUE(finds(run(8), "no-leak", "takes ever more"));
  EXPECT_TRUE(finds(run(200), "no-leak.growth", "takes ever more"));
  EXPECT_TRUE(
      finds(run_with({.trimmed = &Answer::leak_addresses}, "driver addresses=32MiB\nprobe 1"),
            "no-leak.growth"));
}

TEST(NoLeakMonitor, ARefusalThatKeepsAddressesEachTimeIsALeak) {
  const auto leak_if_refused = [](Answer& a) {
    if (!a.status.ok()) a.leak_addresses();
  };
  EXPECT_TRUE(finds(run_with({.allocated = leak_if_refused}, "alloc a 1TiB"), "no-leak.growth"));
}

TEST(NoLeakMonitor, ARefusalWithoutGrowthIsNoLeak) {
  const auto every_third = [requests = 0](const Request&) mutable { return ++requests % 3 == 0; };
  const RunResult result =
      run_with({.refuses = every_third}, "probe 1\nsync\nrepeat 16 last=2", {.close = false});
  EXPECT_FALSE(result.violates(Invariant::no_leak));
}

TEST(NoLeakMonitor, OnlyLapsInARowThatEndAtRestAndMeetNoFaultCount) {
  const auto run = [](const std::string& body) {
    return run_with(leaking(&Answer::leak_event), body, {.close = false});
  };
  EXPECT_TRUE(finds(run("probe 1\nsync\nrepeat 1024 last=2"), "no-leak.growth"));
  EXPECT_TRUE(is_silent(run("probe 1\nsync\nrepeat 1023 last=2\nprobe 1\nsync\nrepeat 1 last=2")));
  EXPECT_TRUE(is_silent(run("probe 1\nrepeat 1024")));
  EXPECT_TRUE(is_silent(run("fail cuEventCreate 9\nprobe 1\nsync\nrepeat 1024 last=2")));
}

TEST(NoLeakMonitor, TheClosingCyclesStopEarlyIfNothingGrows) {
  const auto laps = [](Quirks quirks, bool patient) {
    int frees = 0;
    quirks.freed = [&](Answer&) { ++frees; };
    EXPECT_TRUE(is_silent(run_with(quirks, "", {.patient = patient})));
    return frees;
  };
  EXPECT_EQ(laps({}, false), 0);
  EXPECT_EQ(laps({}, true), 1 + 256);
  EXPECT_EQ(laps({.shows = Shows::insides}, true), 0);
  const auto keep_event = [done = false](Answer& a) mutable {
    if (!std::exchange(done, true)) a.leak_event();
  };
  EXPECT_EQ(laps({.trimmed = keep_event}, false), 1 + 2);
}

TEST(NoLeakMonitor, ACycleHasTheLastRefusalAndWithoutATrimTheLargestRequest) {
  const std::string body =
      "capacity 8MiB\nprobe 4MiB stream=2\nprobe 4MiB stream=4\nprobe 1\nprobe 9MiB stream=3";
  const auto cycle = [&](const Quirks& quirks, const std::string& more = "") {
    const std::string added = added_to(quirks, body + more, {});
    return added.substr(added.find(';', added.rfind("free ")) + 2);
  };
  EXPECT_EQ(cycle({}),
            "probe 9MiB stream=3; sync stream=0; sync stream=1; sync stream=3; trim; repeat 1024 "
            "last=8; ");
  EXPECT_EQ(
      cycle(without_trim({})),
      "probe 9MiB stream=3; probe 4MiB stream=2; sync stream=0; sync stream=1; sync stream=2; "
      "sync stream=3; repeat 1024 last=9; ");
  EXPECT_EQ(cycle(without_trim({}), "\nprobe 1 device=1"),
            "sync stream=0 device=1; sync stream=1 device=1; sync stream=3 device=1; repeat 1024 "
            "last=6; ");
}

TEST(NoLeakMonitor, TheClosingCyclesEndSoonBesideALostDevice) {
  const RunResult result = run_program(program_of(
      "alloc a 1\nalloc b 1 device=1\nfail any 1 code=CUDA_ERROR_ILLEGAL_ADDRESS\nalloc c 8MiB"));
  EXPECT_TRUE(result.passed());
  EXPECT_LT(result.operations, 100U);
}

}  // namespace
}  // namespace vmmref
