// What searches for violations: the sweep, the shrinker, campaigns and child processes.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "oracle/isolate/child_process.h"
#include "oracle/search/campaign.h"
#include "oracle/search/reducer.h"
#include "oracle/search/shrinker.h"
#include "oracle/search/sweep.h"
#include "oracle/wrong_allocators.h"
#include "support/settings.h"

namespace vmmref {
namespace {

const Executor kReference = in_process(reference_subject());
const Executor kLeaky = in_process(factory_of<Over<LeaksAfterSetAccess, Opaque>>());

std::string faults_of(const Program& program) {
  std::string text;
  for (const Op& op : program.ops) {
    if (std::holds_alternative<op::Fail>(op)) text += to_text(op, program).substr(5) + ";";
  }
  return text;
}

TEST(Sweep, FailsEachCallOnceAndPersistentlyAndThenTheCallsOfTheRollback) {
  const auto variants = [](SweepDepth depth) {
    std::set<std::string> seen;
    EXPECT_TRUE(sweep(program_of("alloc a 4MiB\nexpect ok"), kReference, depth,
                      [&](const Program& program, const RunResult& result) {
                        EXPECT_TRUE(result.passed());
                        EXPECT_GE(result.faults_fired, program.ops.size() - 1);
                        return seen.insert(faults_of(program)).second;
                      }));
    return seen;
  };
  // Open, reserve, two creates, two maps and one set-access.
  const std::set<std::string> singles = variants(SweepDepth::singles);
  EXPECT_EQ(singles.size(), 1U + 2 * 7);
  EXPECT_TRUE(singles.contains("") && singles.contains("cuMemMap 2;") &&
              singles.contains("cuMemCreate 2+;"));
  EXPECT_TRUE(variants(SweepDepth::pairs).contains("cuMemSetAccess 1+;cuMemRelease 2;"));
  const std::set<std::string> rollbacks = variants(SweepDepth::rollbacks);
  EXPECT_TRUE(rollbacks.contains("cuMemMap 2;cuMemUnmap 1;"));
  EXPECT_LE(rollbacks.size(), 1U + 7);
}

TEST(Sweep, TheReferenceSurvivesItOnEveryRegressionProgram) {
  std::uint64_t runs = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(VMMREF_SOURCE_DIR "/tests/programs")) {
    const Program program = regression_program(entry.path().stem());
    const std::uint64_t calls = run_program(program).driver_calls;
    if (calls > 200) continue;
    sweep(program, kReference, calls > 20 ? SweepDepth::singles : SweepDepth::pairs,
          [&](const Program& variant, const RunResult& result) {
            ++runs;
            EXPECT_TRUE(result.violations.empty())
                << to_text(variant) << result.violations[0].message;
            return result.violations.empty();
          });
  }
  EXPECT_GT(runs, 2000U);
}

TEST(Shrinker, LeavesOnlyWhatTheFailureNeeds) {
  const Program program = program_of(
      "config min_split:512,remap:False\nalloc a 1MiB movable stream=2\nalloc b 77 device=1\nuse a "
      "stream=1\n"
      "free a\nfail cuMemSetAccess 1+ code=CUDA_ERROR_UNKNOWN\ntrim\nalloc c 7654321 stream=3 "
      "device=1\nexpect error\nfree b");
  const Violation wrong = run_program(program, kLeaky).violations.at(0);
  const Finding finding = Reducer(kLeaky, wrong, {}).finding(program).value();
  EXPECT_EQ(finding.id, "stats.reserved+cuMemSetAccess");
  EXPECT_EQ(to_text(finding.program),
            "vmmref-program 1\nfail cuMemSetAccess 1\nalloc b0 256\nfree b0\ntrim\n");
  EXPECT_TRUE(finding.needs_fault());
}

TEST(Shrinker, OnceToldToStopItTriesNothingMore) {
  int tries = 0;
  const Program program = program_of("probe 1\nprobe 1\nprobe 1\nprobe 1");
  const Program best = shrink(
      program, [&](const Program&) { return ++tries == 2; }, [&] { return tries < 2; });
  EXPECT_EQ(std::pair(tries, best.ops.size()), std::pair(2, std::size_t{2}));
}

TEST(Shrinker, FoldsBlocksThatOnlyFillTheDevice) {
  const auto only_the_probe_fails = [](const Program& program) {
    const RunResult result = run_program(program);
    return result.ooms == 1 && program.ops.size() > 1 && program.ops.back() == Op{op::Probe{256}} &&
           result.oom_ops[0] == program.ops.size() - 1;
  };
  const Program program = program_of(
      "capacity 8MiB\nalloc a 2MiB\nalloc b 2MiB\nalloc c 2MiB\nalloc d 2MiB\nprobe 256");
  EXPECT_EQ(to_text(shrink(program, only_the_probe_fails)),
            "vmmref-program 1\ncapacity 2MiB\nalloc b0 2MiB\nprobe 256\n");
}

CampaignResult campaign(const Executor& execute, std::uint64_t seed, std::uint64_t programs) {
  return run_campaign(execute, {.seed = seed, .keep_going = [&](const CampaignResult& so_far) {
                                  return so_far.programs < programs;
                                }});
}

TEST(Campaign, FindsALeakThatNeedsAFaultAndReportsItsKindOnce) {
  const CampaignResult result = campaign(kLeaky, 1, 600);
  std::set<std::string> ids;
  for (const Finding& finding : result.findings) {
    EXPECT_TRUE(ids.insert(finding.id).second);
    EXPECT_TRUE(run_program(parse_program(to_text(finding.program)), kLeaky)
                    .violates(finding.violation.invariant));
  }
  EXPECT_TRUE(
      std::any_of(result.findings.begin(), result.findings.end(), [](const Finding& finding) {
        return finding.id == "no-leak+cuMemSetAccess" && finding.program.ops.size() == 4;
      }));
  EXPECT_FALSE(ids.contains("stats.reserved+cuMemSetAccess"));
}

TEST(FindingIds, OneThatNeedsAFaultCoversThoseThatNeedMore) {
  EXPECT_TRUE(covers("no-leak+cuMemMap", "no-leak+cuMemCreate+cuMemMap"));
  EXPECT_TRUE(covers("no-leak", "no-leak"));
  EXPECT_TRUE(covers("ordered.cuMemUnmap", "ordered.cuMemUnmap+cuMemMap"));
  EXPECT_FALSE(covers("no-leak", "no-leak+cuMemMap"));
  EXPECT_TRUE(covers("no-leak+cuMemMap", "no-leak.pool+cuMemMap"));
  EXPECT_FALSE(covers("no-leak", "no-leak.pool"));
  EXPECT_FALSE(covers("no-leak+cuMemMap", "no-leak.growth+cuMemMap"));
  EXPECT_FALSE(covers("no-leak+cuMemAlloc", "no-leak+cuMemAllocAsync"));
  EXPECT_FALSE(covers("no-leak+cuMemCreate+cuMemMap", "no-leak+cuMemMap"));
}

TEST(Campaign, IsSilentOnTheReferenceAndRepeatsItself) {
  const auto operations = [] {
    std::uint64_t sum = 0;
    const CampaignResult result = run_campaign(
        kReference,
        {.seed = 2,
         .keep_going = [](const CampaignResult& so_far) { return so_far.programs < 1500; },
         .on_run = [&](const RunResult& run) { sum += run.operations; }});
    EXPECT_TRUE(result.findings.empty()) << to_text(result.findings[0].program);
    return sum;
  };
  EXPECT_EQ(operations(), operations());
}

TEST(Expect, AnUnmetOneFailsTheRunAndAnExpectedViolationPassesIt) {
  const RunResult unmet = run_program(
      program_of("alloc a 1\nexpect oom\nexpect ok reserved=1MiB\nexpect violation stats"));
  ASSERT_EQ(unmet.unmet.size(), 3U);
  EXPECT_EQ(unmet.unmet[1].message, "expected reserved=1MiB, but it is 2MiB");
  const std::string leak = "fail cuMemSetAccess 1+\nalloc a 1\nexpect violation ";
  EXPECT_TRUE(run_program(program_of(leak + "stats"), kLeaky).passed());
  EXPECT_FALSE(run_program(program_of(leak + "ordered"), kLeaky).passed());
}

TEST(Probe, CountsAsAnOomButNotTowardsThePeak) {
  const RunResult result =
      run_program(program_of("capacity 8MiB\nalloc a 1000\nprobe 4MiB\nprobe 9MiB"));
  EXPECT_EQ(result.peak_requested_bytes, 1000U);
  EXPECT_EQ(result.ooms, 1U);
  EXPECT_EQ(result.stats[0].allocated_bytes.current, 1024U);
}

TEST(Mirror, ARunOnASecondDriverGivesTheSameFigures) {
  MockDriver gpu({.descending_addresses = true});
  for (const char* name :
       {"compaction-on-a-full-device-with-a-hole", "remap-fails-and-so-does-rollback", "dry-run"}) {
    const Program program = regression_program(name);
    const RunResult mirrored = run_program(program, {.gpu = &gpu});
    EXPECT_TRUE(mirrored.passed()) << name;
    EXPECT_EQ(mirrored.stats, run_program(program).stats);
  }
  EXPECT_GT(gpu.calls(Call::copy), 0U);
  EXPECT_EQ(gpu.ledger(0).held_bytes, 0U);
}

template <void (*kAction)()>
struct OnTrim : Opaque {
  using Opaque::Opaque;
  Status trim(int /*device*/) override {
    kAction();
    return {};
  }
};

void complain_and_abort() {
  std::fputs("Assertion `held' failed.\x1b[0m\nmore\n", stderr);
  std::abort();
}
void hang() { pause(); }
void spin() {
  for (volatile bool going = true; going;) {
  }
}
void doze() { sleep(1); }
void leave() { _exit(0); }

TEST(ChildProcess, MakesAViolationOfAnAbortAHangOrAnExit) {
  const auto run = [](const SubjectFactory& factory) {
    const RunResult result =
        run_program(program_of("alloc a 1\ntrim"), in_child(in_process(factory)),
                    {.log_calls = true, .patience = std::chrono::milliseconds(400)});
    EXPECT_TRUE(result.violates(Invariant::terminates));
    EXPECT_EQ(result.violations.at(0).op_index, 1U);
    EXPECT_EQ(result.calls.at(result.calls.size() - 1).record.call, Call::set_access);
    return result.violations.at(0).message;
  };
  EXPECT_EQ(run(factory_of<OnTrim<complain_and_abort>>()),
            "the subject crashed (Aborted): Assertion `held' failed.\\x1b[0m");
  EXPECT_TRUE(mentions(run(factory_of<OnTrim<hang>>()), "hung"));
  EXPECT_TRUE(mentions(run(factory_of<OnTrim<spin>>()), "hung: it computes"));
  EXPECT_TRUE(mentions(run(factory_of<OnTrim<doze>>()), "hung: it sleeps"));
  EXPECT_TRUE(mentions(run(factory_of<OnTrim<leave>>()), "ended the process with status 0"));
}

TEST(ChildProcess, ASleepThatEndsIsNoFinding) {
  struct SleepsOnce : Opaque {
    using Opaque::Opaque;
    Status open(int device) override {
      usleep(400'000);
      return Opaque::open(device);
    }
  };
  const Executor execute = in_child(in_process(factory_of<SleepsOnce>()));
  const Program program = program_of("alloc a 1");
  const RunResult hasty = execute(program, {.patience = std::chrono::milliseconds(100)});
  EXPECT_FALSE(Reducer(execute, hasty.violations.at(0), {}).finding(program));
}

TEST(ChildProcess, BringsBackTheWholeResultOrTheInputError) {
  Program program = program_of("capacity 2MiB\nalloc a 1MiB\nalloc b 2MiB\nexpect ok");
  const RunResult here = run_program(program);
  const RunResult there = run_program(program, in_child(kReference));
  EXPECT_EQ(there.stats, here.stats);
  EXPECT_EQ(there.last_oom->message, here.last_oom->message);
  EXPECT_EQ(there.unmet.at(0).message, here.unmet.at(0).message);
  program.config = "nonsense";
  EXPECT_THROW(run_program(program, in_child(kReference)), InputError);
}

}  // namespace
}  // namespace vmmref
