// The outside checks of a request that fails: whether it had to, and the free space that is given.
#include "oracle/quirks.h"

namespace vmmref {
namespace {

Quirks refusing_at_first(int times) {
  return {.refuses = [times](const Request&) mutable { return times-- > 0; }};
}

TEST(HonestOomMonitor, TheCauseSaysWhatItTookToSucceed) {
  const auto run = [](int times) {
    return run_with(refusing_at_first(times), "alloc a 1", {.close = false});
  };
  EXPECT_TRUE(finds(run(1), "honest-oom.retry"));
  EXPECT_TRUE(finds(run(2), "honest-oom.trim"));
}

TEST(HonestOomMonitor, OnlyTrimsAndExpectationsMayComeBetweenTheTwoRequests) {
  const auto run = [](const std::string& between) {
    const Program program = program_of("alloc a 1\n" + between + "\nprobe 1");
    return executor_of(refusing_at_first(1))(program, {.close = false});
  };
  EXPECT_TRUE(finds(run("expect oom"), "honest-oom.retry"));
  EXPECT_TRUE(finds(run("trim\ntrim"), "honest-oom.trim"));
  for (const char* between : {"sync", "occupy 0", "compact", "probe 2", "trim device=1"})
    EXPECT_TRUE(is_silent(run(between))) << between;
}

TEST(HonestOomMonitor, ItsInquiryReleasesOtherPoolsOnlyIfNothingIsLive) {
  const auto added = [](Abilities abilities, const std::string& body) {
    return added_to({.abilities = abilities}, "capacity 2MiB\n" + body,
                    {.close = false, .inquiry = Invariant::honest_oom});
  };
  const Abilities all{.trim = true, .pools = true};
  const std::string twice = "probe 3MiB pool=2; trim device=0; probe 3MiB pool=2; ";
  EXPECT_EQ(added({}, "probe 3MiB"), "probe 3MiB; ");
  EXPECT_EQ(added(all, "alloc a 1 pool=1\nprobe 3MiB pool=2"), twice);
  EXPECT_EQ(added(all, "probe 1 pool=1\nprobe 1 pool=2 device=1\nprobe 3MiB pool=2"),
            twice + "release-pool 1; release-pool 2 device=1; sync stream=0 device=1; trim; " +
                "probe 3MiB pool=2; ");
}

/// Once it has served a request, it serves no larger one.
Quirks sized_by_its_first_request() {
  return {.refuses = [most = Bytes{0}](const Request& request) mutable {
    if (most == 0) most = request.bytes;
    return request.bytes > most;
  }};
}

TEST(FreshStartMonitor, AnEmptySubjectServesWhatAFreshOneDoes) {
  const std::string start = "capacity 8MiB\nprobe 1MiB\n";
  const RunResult closed = run_with(sized_by_its_first_request(), start + "probe 8MiB");
  EXPECT_TRUE(finds(closed, "honest-oom.fresh", "8388608 bytes fails, which a fresh instance"));
  EXPECT_TRUE(is_silent(run_with(sized_by_its_first_request(), start + "probe 9MiB")));
  const auto too_large = [](const Request& request) { return request.bytes > 1 * MiB; };
  EXPECT_TRUE(is_silent(run_with({.refuses = too_large}, start + "probe 8MiB")));
}

TEST(FreshStartMonitor, ASubjectIsAsNewOnlyAfterATrimAtRest) {
  const auto doubts = [](const std::string& before) {
    Quirks quirks = sized_by_its_first_request();
    quirks.abilities.pools = true;
    const Program program = program_of("probe 1\n" + before + "\nprobe 2");
    return executor_of(quirks)(program, {.close = false}).doubts.size();
  };
  for (const char* before : {"sync\ntrim", "sync\ntrim device=0", "sync\ntrim\nreset-peaks",
                             "fail cuMemMap 1+\nsync\ntrim"})
    EXPECT_EQ(doubts(before), 1U) << before;
  for (const char* before :
       {"sync", "sync\ncompact", "sync\ntrim\nprobe 1\nsync", "alloc a 1\nsync\ntrim\nfree a",
        "sync\ntrim device=1", "probe 1 pool=1\nsync\ntrim",
        "probe 1 pool=1\nsync\ntrim\nrelease-pool 1", "sync\nfail cuMemRelease 1\ntrim"})
    EXPECT_EQ(doubts(before), 0U) << before;
}

TEST(FreshStartMonitor, ASubjectWithNoTrimIsAsNewOnceAllIsFreedAndFinished) {
  Quirks quirks = sized_by_its_first_request();
  quirks.abilities.trim = false;
  const auto run = [&](const std::string& body) {
    return run_with(quirks, body, {.close = false});
  };
  EXPECT_TRUE(finds(run("probe 1\nsync\nprobe 2"), "honest-oom.fresh"));
  EXPECT_TRUE(is_silent(run("probe 1\nprobe 2")));
  EXPECT_TRUE(is_silent(run("alloc a 1\nsync\nprobe 2")));
  EXPECT_EQ(run("probe 1\nsync\nprobe 2\nprobe 2").doubts.size(), 1U);
  EXPECT_EQ(run("probe 1\nsync\nprobe 2\nprobe 3\nprobe 4\nprobe 5\nprobe 6").doubts.size(), 4U);
}

TEST(FreshStartMonitor, TheFreshSubjectGoesWithoutWhatOthersHave) {
  const auto doubt = [](bool trims, const std::string& body) {
    Quirks quirks = sized_by_its_first_request();
    quirks.abilities.trim = trims;
    const Program program = program_of("config address_reservation:64MiB\n" + body + "\nprobe 2");
    const Doubt first = executor_of(quirks)(program, {.close = false}).doubts.at(0);
    return std::pair(first.memory_bytes / MiB, first.address_bytes / MiB);
  };
  using Missing = std::pair<Bytes, Bytes>;
  const std::string fuller = "occupy 6MiB\nprobe 1\nsync\noccupy 4MiB\n";
  EXPECT_EQ(doubt(true, fuller + "trim"), Missing(4, 0));
  EXPECT_EQ(doubt(false, fuller), Missing(6, 0));
  EXPECT_EQ(doubt(false, "fail cuMemCreate 1\nprobe 1\n" + fuller), Missing(8, 0));
  EXPECT_EQ(doubt(false, "probe 1 device=1\nsync device=1"), Missing(0, 64));
}

/// With the block, the other device keeps its addresses.
struct KeepsABlockOnDevice1 : Opaque {
  using Opaque::Opaque;
  Traits traits() const override { return {256}; }
  Status free(const Grant& grant, const Request& request) override {
    return request.device == 1 ? Status{} : Opaque::free(grant, request);
  }
};

TEST(FreshStartMonitor, AFreshSubjectWithTheSameFewAddressesIsNoWitness) {
  const Program program = program_of(
      "config address_reservation:64MiB\ndriver addresses=96MiB\n"
      "probe 1 device=1\nsync device=1\nprobe 64MiB");
  const auto factory = [](Driver& driver, const std::string& config, const Callbacks& callbacks) {
    return std::make_unique<KeepsABlockOnDevice1>(driver, config, callbacks);
  };
  const RunResult result = run_program(program, in_process(factory), {.close = false});
  EXPECT_EQ(result.doubts.size(), 1U);
  EXPECT_TRUE(is_silent(result));
}

struct StuckAfterAnError : Opaque {
  using Opaque::Opaque;
  Status allocate(const Request& request, bool movable, Grant& grant) override {
    if (!last.ok()) return {Status::Code::out_of_memory, "stuck"};
    return last = Opaque::allocate(request, movable, grant);
  }
  Status trim(int device) override {
    const Status status = Opaque::trim(device);
    if (!status.ok()) last = status;
    return status;
  }
  Status last;
};

TEST(FreshStartMonitor, AFaultIsBlamedOnlyIfAllIsWellWithoutIt) {
  const auto run = [](const std::string& body) {
    return run_on<StuckAfterAnError>(program_of("capacity 8MiB\n" + body));
  };
  EXPECT_TRUE(finds(run("fail cuMemMap 1+\nalloc a 1MiB"), "failure-atomic.stuck", "1048576"));
  EXPECT_TRUE(finds(run("probe 1\nfail cuMemUnmap 1\ntrim"), "failure-atomic.stuck", "256"));
  EXPECT_TRUE(finds(run("alloc a 9MiB"), "honest-oom.fresh", "256"));
  EXPECT_TRUE(finds(run("fail cuMemCreate 1\nprobe 1\nalloc a 9MiB"), "honest-oom.fresh"));
}

TEST(FreshStartMonitor, ALeakIsReasonEnoughForARefusal) {
  const auto leak_once = [done = false](Answer& a) mutable {
    if (!std::exchange(done, true)) a.leak_memory();
  };
  const RunResult result = run_with({.freed = leak_once}, "capacity 4MiB\nprobe 1\nprobe 4MiB");
  EXPECT_TRUE(finds(result, "no-leak"));
  EXPECT_FALSE(result.doubts.empty());
  EXPECT_FALSE(result.violates(Invariant::honest_oom));
}

TEST(FreshStartMonitor, AtTheEndItRepeatsAFewOfTheRequestsThatFailed) {
  const auto added = [](Shows shows, const std::string& body) {
    return added_to({.shows = shows}, "capacity 8MiB\n" + body);
  };
  const std::string small = "probe 256; sync stream=0; trim; ";
  const std::string again = "probe 1; sync stream=0; trim; ";
  EXPECT_EQ(added(Shows::bytes, "probe 1"), "trim; ");
  EXPECT_EQ(added(Shows::bytes, "probe 9MiB"), "trim; " + small);
  EXPECT_EQ(added(Shows::bytes, "occupy 8MiB\nprobe 1\nrepeat 9"),
            "occupy 0; trim; " + again + again + again + again + small);
  EXPECT_EQ(added(Shows::insides, "occupy 8MiB\nprobe 1"), "occupy 0; trim; ");
  EXPECT_EQ(added(Shows::insides, "fail cuMemMap 1+\nprobe 1"), "heal; trim; " + again);
  EXPECT_EQ(added(Shows::bytes, "fail cuMemMap 1 code=700\nprobe 1"), "heal; trim; ");
}

/// The live block keeps the arena through a trim.
const std::string kFreeBlockThenOom = "alloc a 2MiB\nprobe 4MiB\nsync\nalloc b 1TiB";

Quirks reporting(Bytes total_bytes, Bytes largest_bytes) {
  return {.free_space = [=] { return FreeSpace{total_bytes, largest_bytes}; }};
}

TEST(OomReportMonitor, FreeSpaceThatThrowsIsAViolation) {
  const Quirks throws{.free_space = []() -> FreeSpace { throw std::runtime_error("no figures"); }};
  EXPECT_TRUE(finds(run_with(throws, "alloc a 1TiB"), "oom-report.threw", "no figures"));
  EXPECT_TRUE(is_silent(run_with(throws, "alloc a 1")));
}

TEST(OomReportMonitor, FreeAndLiveBytesFitInTheMemoryAndAddressesThatItHas) {
  const auto run = [](Bytes total_bytes) {
    return run_with(reporting(total_bytes, 0),
                    "config address_reservation:8MiB\nalloc a 1MiB\nalloc b 1TiB",
                    {.close = false});
  };
  EXPECT_TRUE(is_silent(run(9 * MiB)));
  EXPECT_TRUE(finds(run(9 * MiB + 1), "oom-report.overstated"));
  EXPECT_TRUE(finds(run(~Bytes{0}), "oom-report.overstated"));
  EXPECT_TRUE(is_silent(run_with(reporting(0, 0), "alloc a 1\nfree a\ntrim\nalloc b 1TiB")));
}

TEST(OomReportMonitor, ALargerBlockThatCostsNoDriverWorkShowsTheReportWrong) {
  const auto run = [](Bytes largest_bytes) {
    return run_with(reporting(4 * MiB, largest_bytes), kFreeBlockThenOom, {.close = false});
  };
  EXPECT_TRUE(finds(run(2 * MiB), "oom-report.understated", "given as 2097152 bytes"));
  EXPECT_TRUE(is_silent(run(4 * MiB)));
  EXPECT_TRUE(finds(run(4 * MiB + 1), "oom-report.inconsistent"));
  // A pool for small blocks may be left out.
  EXPECT_TRUE(is_silent(run(2 * MiB - 1)));
}

TEST(OomReportMonitor, AWaitMakesRoomUnlessTheFailedRequestHadCompacted) {
  const auto run = [](Bytes largest_bytes, const std::string& body, void (*call)(Answer&)) {
    Quirks quirks = reporting(4 * MiB, largest_bytes);
    quirks.allocated = call;
    return run_with(quirks, body, {.close = false});
  };
  const auto ask = [](Answer& a) {
    Bytes bytes = 0;
    (void)a.driver.free_bytes(0, bytes);
  };
  const auto wait = [](Answer& a) { (void)a.driver.synchronize_device(0); };
  const std::string compacts =
      "capacity 4MiB\nalloc a 1MiB\nalloc b 1MiB movable\nfree a\noccupy 2MiB\nalloc c 2MiB";
  EXPECT_TRUE(finds(run(2 * MiB, kFreeBlockThenOom, ask), "oom-report.understated"));
  EXPECT_TRUE(is_silent(run(2 * MiB, kFreeBlockThenOom, wait)));
  EXPECT_TRUE(finds(run(256, compacts, wait), "oom-report.understated"));
}

TEST(OomReportMonitor, AfterACompactionEvenASmallBlockIsExact) {
  const auto run = [](Bytes largest_bytes) {
    return run_with(reporting(1536 * KiB, largest_bytes),
                    "capacity 2MiB\nalloc a 1MiB movable\nalloc b 512KiB movable\nfree a\n"
                    "fail cuMemCreate 1+\nalloc c 2MiB\nexpect oom max_free=1.5MiB",
                    {.close = false});
  };
  EXPECT_TRUE(finds(run(1 * MiB), "oom-report.understated"));
  EXPECT_TRUE(is_silent(run(1536 * KiB)));
}

}  // namespace
}  // namespace vmmref
