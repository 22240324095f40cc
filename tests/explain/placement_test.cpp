// The quick ways of sizing the reference must answer as a checked run does.
#include "explain/placement.h"

#include <gtest/gtest.h>

#include "oracle/judge/execute.h"
#include "program/generate/generator.h"

namespace vmmref {
namespace {

Program random_requests(Choices& choices, StreamId streams) {
  Program program;
  LiveBlocks live;
  while (program.ops.size() < 40) {
    const Bytes bytes = choices.below(choices.one_in(2) ? 9 * MiB : 600 * KiB);
    const auto stream = static_cast<StreamId>(choices.below(streams));
    Op op = op::Alloc{live.next_id(), bytes, 0, stream};
    if (choices.one_in(8))
      op = choices.one_in(2) ? Op{op::Maintain{}} : op::Probe{bytes, 0, stream};
    if (live.size() != 0 && choices.one_in(2))
      op = op::Free{live.nth(choices.below(live.size())).alloc.block};
    live.apply(program.ops.emplace_back(op));
  }
  return program;
}

TEST(Placement, AgreesWithTheRunnerOnEitherSideOfTheFloor) {
  SeededChoices choices(1);
  for (int round = 0; round < 60; ++round) {
    Program program = random_requests(choices, round % 2 == 0 ? 1 : 3);
    const Bytes page = round % 3 == 0 ? 6 * MiB : 2 * MiB;
    program.config = fmt::format("segment_size_mb:{}", page / MiB);
    const Placement placement = place_all(program, page);
    for (const Bytes capacity : {placement.floor_bytes - page, placement.floor_bytes}) {
      program.capacity_bytes = capacity;
      const bool serves = run_program(program, {.thorough = false, .close = false}).ooms == 0;
      EXPECT_EQ(reference_serves(program, capacity, page), serves) << to_text(program);
      if (!placement.has_one_stream) continue;
      EXPECT_EQ(serves, capacity == placement.floor_bytes) << to_text(program);
    }
  }
}

}  // namespace
}  // namespace vmmref
