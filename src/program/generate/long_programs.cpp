// Programs of thousands of operations, which fill a subject's tables as short ones cannot.
#include "program/generate/generator.h"

namespace vmmref {
namespace {

enum class Shape { one_at_a_time, all_then_none, every_other, churn };

/// Blocks of distinct sizes, which are live together or in turn.
void add_ramp(Shape shape, Choices& choices, LiveBlocks& live, Program& program) {
  const BlockId count = choices.among(std::array<BlockId, 3>{1100, 1100, 2100});
  const Bytes step = choices.among(std::array<Bytes, 3>{512, 512, 1024});
  const bool rises = !choices.one_in(3);
  for (BlockId block = 0; block < count; ++block) {
    live.append(op::Alloc{block, step * (rises ? block + 1 : count - block)}, program);
    if (shape == Shape::one_at_a_time) live.append(op::Free{block}, program);
  }
  for (BlockId block = 0; block < count; block += shape == Shape::every_other ? 2 : 1)
    live.append(op::Free{block}, program);
  // A block that is larger than all of them is split.
  const BlockId large = live.next_id();
  live.append(op::Alloc{large, step * count * (2 + choices.below(7))}, program);
  live.append(op::Free{large}, program);
  live.append(op::Alloc{live.next_id(), step * (count + 1 + choices.below(count))}, program);
}

}  // namespace

Program generate_long_program(Choices& choices, Profile profile) {
  profile.faults = FaultSet::none;
  profile.small_devices = true;
  const Generator generator(choices, profile);
  Program program = generator.header();
  LiveBlocks live;
  const auto shape = static_cast<Shape>(choices.below(4));
  if (shape != Shape::churn) {
    program.capacity_bytes = std::max(*program.capacity_bytes, 8 * GiB);
    program.driver = {.descending_addresses = program.driver.descending_addresses};
    add_ramp(shape, choices, live, program);
  }
  // Most frees of a long churn would be of blocks that were refused, if those piled up.
  constexpr std::size_t kMostLive = 24;
  for (int count = shape == Shape::churn ? 2000 : 32; count != 0; --count) {
    if (shape == Shape::churn && live.size() > kMostLive)
      live.append(op::Free{live.nth(choices.below(live.size())).alloc.block}, program);
    live.append(generator.next(choices, live), program);
  }
  return program;
}

}  // namespace vmmref
