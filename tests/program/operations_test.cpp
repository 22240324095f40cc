#include "program/operations.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "every_statement.h"
#include "program/live_blocks.h"

namespace vmmref {
namespace {

using Lines = std::vector<std::string>;

Program program_with(const std::string& body) { return parse_program("vmmref-program 1\n" + body); }

/// Of the last operation.
Lines simpler_lines(const std::string& body) {
  const Program program = program_with(body);
  Lines lines;
  for (const Op& op : simpler_ops(program.ops.back())) lines.push_back(to_text(op, program));
  return lines;
}

template <std::size_t... kIndex>
std::vector<Op> one_of_each_type(std::index_sequence<kIndex...> /*indices*/) {
  return {Op(std::in_place_index<kIndex>)...};
}

TEST(Operations, EachIsDeclaredWithAVerbAndACodeOfItsOwn) {
  for (const Op& op : one_of_each_type(std::make_index_sequence<std::variant_size_v<Op>>())) {
    EXPECT_EQ(declaration_of(op).blank.index(), op.index());
  }
  const std::set<std::string_view> uncoded{"expect", "configure", "thread", "read-stats"};
  std::set<std::string_view> verbs;
  for (const Declaration& declared : declarations()) {
    EXPECT_TRUE(verbs.insert(declared.verb).second) << declared.verb;
    EXPECT_EQ(declared.code.has_value(), !uncoded.contains(declared.verb)) << declared.verb;
  }
}

TEST(Operations, SimplerOnesDifferInOneField) {
  EXPECT_EQ(
      simpler_lines("alloc a 256 movable stream=1 device=1 pool=1"),
      (Lines{"alloc a 256 movable stream=1 pool=1", "alloc a 256 movable device=1 pool=1",
             "alloc a 256 stream=1 device=1 pool=1", "alloc a 256 movable stream=1 device=1"}));
  EXPECT_EQ(simpler_lines("probe 3MiB pool=1"),
            (Lines{"probe 256 pool=1", "probe 1MiB pool=1", "probe 2MiB pool=1", "probe 3MiB"}));
  EXPECT_EQ(simpler_lines("alloc a 1\nfree a after=5ms"), Lines{"free a"});
  EXPECT_EQ(simpler_lines("alloc a 1\nfree a on-oom"), Lines{"free a"});
  EXPECT_EQ(simpler_lines("fail cuMemMap 5+"),
            (Lines{"fail cuMemMap 5", "fail cuMemMap 1+", "fail cuMemMap 4+"}));
  EXPECT_EQ(simpler_lines("trim\ntrim\nrepeat 8 last=2"),
            (Lines{"repeat 1 last=2", "repeat 4 last=2", "repeat 6 last=2", "repeat 7 last=2"}));
  EXPECT_EQ(simpler_lines("release-pool 2"), Lines{});
  EXPECT_EQ(simpler_lines("thread 2 pause=2"),
            (Lines{"thread 1 pause=2", "thread 2", "thread 2 pause=1"}));
}

TEST(Operations, SimplifyingEnds) {
  for (Op op : parse_program(kEverything).ops) {
    // The last candidate is the smallest step.
    for (int steps = 0; !simpler_ops(op).empty(); ++steps) {
      ASSERT_LE(steps, 1000) << declaration_of(op).verb;
      op = simpler_ops(op).back();
    }
  }
}

TEST(Operations, MoveToTheFirstDeviceAndToTheLegacyStream) {
  const std::string body = "alloc a 1 stream=2 device=1\nuse a stream=3\ntrim device=1 current=4\n";
  const auto changed = [&](Op (*change)(Op)) {
    Program program = program_with(body);
    for (Op& op : program.ops) op = change(op);
    return program.ops;
  };
  EXPECT_EQ(device_count(program_with(body)), 5);
  EXPECT_EQ(changed(on_first_device), program_with("alloc a 1 stream=2\nuse a stream=3\ntrim").ops);
  EXPECT_EQ(changed(on_legacy_stream),
            program_with("alloc a 1 device=1\nuse a\ntrim device=1 current=4").ops);
}

TEST(Operations, SayWhichFunctionsTheyNeed) {
  const std::vector<Need> needs = operation_needs();
  for (const Need& need : {Need{"use on a second stream", "record_stream"},
                           Need{"private pools", "pool_alloc"}, Need{"trims", "trim"}}) {
    EXPECT_EQ(std::count(needs.begin(), needs.end(), need), 1) << need.what;
  }
}

TEST(Operations, ARepeatIsNarrowedToThoseThatAreKept) {
  EXPECT_EQ(without_expectations(program_with("heal\ntrim\nexpect ok\nrepeat 5 last=2")).ops,
            program_with("heal\ntrim\nrepeat 5 last=1").ops);
  EXPECT_EQ(without_expectations(program_with("trim\nexpect ok\nrepeat 5 last=1")).ops,
            program_with("trim").ops);
}

TEST(DriverCalls, AreFoundByTheirNamesAndByThoseOfTheirTwins) {
  for (const CallRow& row : kCalls) {
    EXPECT_EQ(call_counting(row.name), row.call);
    EXPECT_EQ(program_with("fail " + std::string(row.name) + " 1").ops.at(0),
              Op(op::Fail{row.call}));
  }
  EXPECT_EQ(call_counting("cudaMalloc"), Call::allocate);
  EXPECT_EQ(call_counting("cuMemAllocFromPoolAsync"), Call::allocate);
  EXPECT_EQ(call_counting("cudaMall"), std::nullopt);
  EXPECT_EQ(call_counting(""), std::nullopt);
  EXPECT_EQ(call_named("cudaMalloc"), std::nullopt);
}

}  // namespace
}  // namespace vmmref
