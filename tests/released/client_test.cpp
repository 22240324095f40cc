// The oracle and its matchers, through the public headers alone. ci/package.sh builds this file
// against an installation as well.
#include <gmock/gmock.h>
#include <vmmref/matchers.h>
#include <vmmref/oracle.h>

namespace vmmref {
namespace {

using testing::HasSubstr;
using testing::Not;

enum class Flaw { none, shares_a_block, never_frees, cannot_trim };

/// One cuMemAlloc for each request.
class Direct : public Subject {
 public:
  Direct(Driver& driver, Flaw flaw) : driver_(driver), flaw_(flaw) {}

  Traits traits() const override { return {.abilities = {.trim = flaw_ != Flaw::cannot_trim}}; }

  Status allocate(const Request& request, bool /*movable*/, Grant& grant) override {
    const bool shares = flaw_ == Flaw::shares_a_block && last_ != 0;
    if (!shares && driver_.allocate(request.device, request.bytes, last_) != Result::success) {
      return {Status::Code::out_of_memory, "cuMemAlloc failed"};
    }
    grant.address = last_;
    return {};
  }

  Status free(const Grant& grant, const Request& request) override {
    if (flaw_ == Flaw::never_frees) return {};
    if (driver_.free(request.device, grant.address) == Result::success) return {};
    return {Status::Code::driver_error, "cuMemFree failed"};
  }

 private:
  Driver& driver_;
  Flaw flaw_;
  Address last_ = 0;
};

Program program_of(const std::string& body) { return parse_program("vmmref-program 1\n" + body); }

oracle::Outcome run_direct(Flaw flaw, const std::string& more = "") {
  return oracle::run(program_of("capacity 8MiB\nalloc a 1MiB\nalloc b 1MiB\nalloc c 9MiB\n" + more),
                     [flaw](Driver& driver, const std::string&, const Callbacks&) {
                       return std::make_unique<Direct>(driver, flaw);
                     });
}

/// What EXPECT_THAT would print; empty if it would pass.
template <class Value, class Matcher>
std::string failure(const Value& value, Matcher matcher) {
  return testing::internal::MakePredicateFormatterFromMatcher(matcher)("value", value).message();
}

TEST(Oracle, PassesTheReference) {
  const oracle::Outcome outcome =
      oracle::run(program_of("alloc a 1MiB\nfail cuMemCreate 1+\nalloc b 4MiB\nexpect oom\n"));
  EXPECT_THAT(outcome, AllInvariantsHold());
  EXPECT_THAT(outcome, NothingLeaked());
  EXPECT_TRUE(outcome.passed);
  EXPECT_EQ(outcome.ooms, 1);
  EXPECT_GE(outcome.operations, 3);
}

TEST(Oracle, PassesACorrectSubject) {
  EXPECT_THAT(run_direct(Flaw::none), testing::AllOf(AllInvariantsHold(), NothingLeaked()));
}

TEST(Oracle, NamesTheInvariantAndTheOperation) {
  const oracle::Outcome outcome = run_direct(Flaw::shares_a_block);
  EXPECT_FALSE(outcome.passed);
  EXPECT_EQ(outcome.violations.at(0).op_index, 1);
  EXPECT_THAT(failure(outcome, AllInvariantsHold()), HasSubstr("disjoint, at 'alloc b 1MiB': "));
}

TEST(Oracle, AnExpectedViolationPassesAndIsStillOne) {
  const oracle::Outcome outcome = run_direct(Flaw::shares_a_block, "expect violation disjoint\n");
  EXPECT_TRUE(outcome.passed);
  EXPECT_THAT(outcome, Not(AllInvariantsHold()));
}

TEST(Oracle, AnUnmetExpectationFails) {
  EXPECT_THAT(failure(oracle::run(program_of("alloc a 1\nexpect oom\n")), AllInvariantsHold()),
              HasSubstr("expect, at 'expect oom': "));
}

TEST(Oracle, FindsALeak) {
  EXPECT_THAT(failure(run_direct(Flaw::never_frees), NothingLeaked()),
              HasSubstr("no-leak: with everything freed and trimmed, device 0 still holds"));
}

TEST(Oracle, ALeakThatWasNotLookedForIsNoPass) {
  for (const Flaw flaw : {Flaw::cannot_trim, Flaw::shares_a_block}) {
    EXPECT_THAT(failure(run_direct(flaw), NothingLeaked()), HasSubstr("no-leak was not checked"));
  }
}

TEST(Inspect, FollowsAnAllocatorThroughItsLife) {
  MockDriver mock({.devices = 2});
  {
    const Config config{.segment_size_mb = 4, .small_pool_threshold_bytes = MiB};
    Allocator allocator(mock, config);
    EXPECT_THAT(oracle::inspect(mock, allocator, config), AllInvariantsHold());
    ASSERT_TRUE(allocator.allocate({.bytes = 3 * MiB, .device = 1}).ok());
    EXPECT_THAT(oracle::inspect(mock, allocator, config), AllInvariantsHold());
    EXPECT_THAT(failure(mock, NothingLeaked()),
                HasSubstr("no-leak: device 1 still holds 4194304 bytes of memory"));
  }
  EXPECT_THAT(mock, NothingLeaked());
}

TEST(Inspect, PassesAnAllocatorAfterAFailedMapping) {
  MockDriver mock({.capacity_bytes = 8 * MiB});
  {
    Allocator allocator(mock, Config{});
    mock.inject({.call = Call::map, .nth = 2, .persistent = true});
    EXPECT_FALSE(allocator.allocate({4 * MiB}).ok());
    EXPECT_THAT(oracle::inspect(mock, allocator), AllInvariantsHold());
  }
  EXPECT_THAT(mock, NothingLeaked());
}

TEST(Inspect, SeesAPageThatWasTakenAway) {
  MockDriver mock;
  Allocator allocator(mock, Config{});
  ASSERT_EQ(mock.unmap(0, allocator.allocate({2 * MiB}).value(), 2 * MiB), Result::success);
  EXPECT_THAT(failure(oracle::inspect(mock, allocator), AllInvariantsHold()),
              HasSubstr("backing: device 0: "));
}

TEST(Inspect, SeesMisuseAndRaces) {
  MockDriver mock;
  Address block = 0;
  Stream other{};
  ASSERT_EQ(mock.allocate(0, MiB, block), Result::success);
  ASSERT_EQ(mock.create_stream(0, StreamKind::non_blocking, other), Result::success);
  ASSERT_EQ(mock.fill(0, block, MiB, Tag{1}, Stream::legacy), Result::success);
  ASSERT_EQ(mock.fill(0, block, MiB, Tag{2}, other), Result::success);
  EXPECT_THAT(failure(oracle::inspect(mock), AllInvariantsHold()), HasSubstr("ordered: "));
  ASSERT_EQ(mock.free(0, block), Result::success);
  ASSERT_NE(mock.free(0, block), Result::success);
  EXPECT_THAT(failure(oracle::inspect(mock), AllInvariantsHold()), HasSubstr("legal-calls: "));
}

TEST(Inspect, AddressesAndEventsLeakToo) {
  MockDriver mock;
  Address base = 0;
  Event event{};
  ASSERT_EQ(mock.reserve(0, 2 * MiB, 0, 0, base), Result::success);
  EXPECT_THAT(failure(mock, NothingLeaked()), HasSubstr("2097152 of addresses"));
  ASSERT_EQ(mock.free_addresses(0, base, 2 * MiB), Result::success);
  ASSERT_EQ(mock.create_event(0, event), Result::success);
  EXPECT_THAT(failure(mock, NothingLeaked()), HasSubstr("1 events"));
}

}  // namespace
}  // namespace vmmref
