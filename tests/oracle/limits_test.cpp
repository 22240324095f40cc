// What the runner does for somebody else's allocator, so that a correct one gets no finding.
#include <gtest/gtest.h>

#include "oracle/isolate/child_process.h"
#include "oracle/search/survey.h"
#include "oracle/wrong_allocators.h"
#include "program/generate/generator.h"

namespace vmmref {
namespace {

/// Fails any call that goes against the limits of llama.cpp's pool.
struct Fussy : Opaque {
  Fussy(Driver& driver, const std::string& config, const Callbacks& callbacks)
      : Opaque(driver, config, callbacks), mock(dynamic_cast<MockDriver&>(driver)) {}
  Status allocate(const Request& request, bool movable, Grant& grant) override {
    if (request.stream != Stream::legacy) return refusal;
    Status status = Opaque::allocate(request, movable, grant);
    if (status.ok()) stack.push_back(grant.address);
    return status;
  }
  Status free(const Grant& grant, const Request& request) override {
    if (stack.back() != grant.address || !mock.is_synchronized(0, Stream::legacy)) return refusal;
    stack.pop_back();
    return Opaque::free(grant, request);
  }
  MockDriver& mock;
  std::vector<Address> stack;
  Status refusal{Status::Code::invalid_argument, "against the limits"};
};

TEST(Limits, TheRunnerKeepsToEachWhateverTheProgramSays) {
  const auto passes = [](const std::string& limits) {
    return run_on<Fussy>(program_of("limits " + limits +
                                    "\nalloc a 1\nalloc b 1 stream=1\nfree a\nalloc c 1\nfree b"))
        .passed();
  };
  EXPECT_TRUE(passes("one-stream lifo sync-before-free"));
  EXPECT_FALSE(passes("lifo sync-before-free"));
  EXPECT_FALSE(passes("one-stream sync-before-free"));
  EXPECT_FALSE(passes("one-stream lifo"));
}

TEST(Limits, TheyAreReadAndWrittenAndWrongOnesAreRefused) {
  const std::string text =
      "vmmref-program 1\nlimits alignment=128 lifo strict\nalloc a 1 pool=2\nrelease-pool 2 "
      "device=1\ntrim device=1 current=2\n";
  EXPECT_EQ(to_text(parse_program(text)), text);
  EXPECT_EQ(device_count(parse_program(text)), 3);
  EXPECT_THROW(parse_limits("alignment=100"), InputError);
  EXPECT_THROW(parse_limits("lifo,fifo"), InputError);
  EXPECT_THROW(program_of("release-pool 0"), InputError);
  EXPECT_THROW(run_on<Opaque>(program_of("limits one-device\nalloc a 1 device=1")), InputError);
}

TEST(Limits, ADeclaredAlignmentIsTheOneThatIsChecked) {
  const std::string body = "config alignment:128\nalloc a 1\nalloc b 1";
  EXPECT_TRUE(run_on<Opaque>(program_of(body)).violates(Invariant::disjoint));
  EXPECT_TRUE(run_on<Opaque>(program_of("limits alignment=128\n" + body)).passed());
}

struct AbortsOnOom : Opaque {
  using Opaque::Opaque;
  Status allocate(const Request& request, bool movable, Grant& grant) override {
    if (!Opaque::allocate(request, movable, grant).ok()) std::abort();
    return {};
  }
};

TEST(Limits, ADeclaredAbortIsAnOomAndGenerationNeverCausesOne) {
  const Executor execute = in_child(in_process(factory_of<AbortsOnOom>()));
  const std::string body = "capacity 4MiB\noccupy 2MiB\nalloc a 3MiB";
  EXPECT_TRUE(execute(program_of(body), {}).violates(Invariant::terminates));
  const RunResult declared = execute(program_of("limits abort-on-oom\n" + body), {});
  EXPECT_TRUE(declared.passed() && declared.ooms == 1);

  const Profile profile{.library = survey(execute, program_of("limits abort-on-oom"))};
  SeededChoices choices(1);
  for (int i = 0; i < 50; ++i) {
    EXPECT_EQ(run_program(generate_program(choices, 48, profile), {.thorough = false}).ooms, 0U);
  }
}

TEST(Survey, LearnsTheStepOfGrowthAndRefusesASubjectThatGivesNothing) {
  const Executor execute = in_process(factory_of<Opaque>());
  EXPECT_EQ(survey(execute, program_of("config segment_size_mb:20")).units.back(), 20 * MiB);
  EXPECT_THROW(survey(execute, program_of("config limit:1")), InputError);
}

/// Its pools are its ordinary memory, but it keeps a block for each until the release.
struct WithPools : Opaque {
  using Opaque::Opaque;
  Traits traits() const override { return {256, {.trim = true, .pools = true}}; }
  Status allocate_in(int pool, const Request& request, Grant& grant) override {
    if (!kept.contains(pool)) (void)allocate({1}, false, kept[pool]);
    return allocate(request, false, grant);
  }
  Status release_pool(int pool, int /*device*/) override { return free(kept.at(pool), {1}); }
  std::map<int, Grant> kept;
};

TEST(Pools, EachIsReleasedOnceAndItsNumberThenNamesANewOne) {
  const RunResult result = run_on<WithPools>(
      program_of("release-pool 1\nalloc a 1 pool=1\nrelease-pool 1\nrelease-pool 1\n"
                 "expect ok allocated=256\nalloc b 1 pool=1\nexpect ok allocated=768"));
  EXPECT_TRUE(result.passed());
}

}  // namespace
}  // namespace vmmref
