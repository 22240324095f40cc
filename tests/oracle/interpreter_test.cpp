// Operations that are about the run itself: `repeat`, `settle` and `expect`.
#include "oracle/quirks.h"

namespace vmmref {
namespace {

RunResult run_text(const std::string& body) {
  return run_program(program_of(body), {.close = false});
}

TEST(Repeat, RunsTheLastOperationsThatManyMoreTimes) {
  const std::string start = "capacity 2MiB\nprobe 3MiB\nprobe 4MiB\nprobe 5MiB\n";
  EXPECT_EQ(run_text(start + "repeat 4").ooms, 3U + 4);
  EXPECT_EQ(run_text(start + "repeat 4 last=2").ooms, 3U + 8);
  EXPECT_EQ(run_text(start + "repeat 4").oom_ops.back(), 3U);
}

TEST(Repeat, PassesOverAnExpectARepeatAndABlockThatIsStillLive) {
  EXPECT_TRUE(
      is_silent(run_text("alloc a 256\nexpect ok allocated=256\nalloc b 256\nrepeat 3 "
                         "last=3\nexpect ok allocated=512")));
  EXPECT_EQ(run_text("capacity 2MiB\nprobe 3MiB\nrepeat 2\nrepeat 3 last=2").ooms, 1U + 2 + 3);
}

TEST(Settle, MakesEveryFreeThatWasPutOffHappen) {
  EXPECT_TRUE(
      is_silent(run_text("alloc a 256\nalloc b 256\nalloc c 256\nfree a after=40ms\nfree b on-oom\n"
                         "expect ok allocated=768\nsettle\nexpect ok allocated=256")));
}

TEST(Expect, AFigureMayBeBoundedFromEitherSide) {
  const auto unmet = [](const std::string& claim) {
    const RunResult result = run_text("alloc a 256\nexpect ok allocated" + claim);
    return result.unmet.empty() ? "" : result.unmet[0].message;
  };
  for (const char* claim : {"=256", "<=256", "<=257", ">=256", ">=255"})
    EXPECT_EQ(unmet(claim), "");
  for (const std::string claim : {"=255", "=257", "<=255", ">=257"})
    EXPECT_EQ(unmet(claim), "expected allocated" + claim + ", but it is 256");
}

TEST(Expect, AFigureThatTheSubjectDoesNotGiveMeetsNoBound) {
  EXPECT_EQ(run_with({}, "alloc a 1\nexpect ok remaps>=0").unmet.at(0).message,
            "expected remaps>=0, but it is not known for this subject");
}

}  // namespace
}  // namespace vmmref
