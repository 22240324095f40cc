#include "fuzzer/mutator.h"
#include "program/operations.h"

namespace vmmref {
namespace {

/// The size may have been compared as it is, less a constant, or in units.
Bytes size_to_turn(const feedback::Comparison& seen, Choices& choices) {
  auto [wanted, had, request_bytes] = seen;
  if (choices.one_in(4)) std::swap(wanted, had);
  const auto nudge = choices.among(std::array<Bytes, 6>{0, 0, 0, 0, 1, ~Bytes{0}});
  // Where one operand is the size in some unit, that tells the unit.
  int shift = choices.among(std::array{0, 0, 0, 0, 8, 9, 10, 12, 20, 21});
  for (int bits = 0; bits < 32 && had != 0; ++bits) {
    if (request_bytes >> bits == had || ((request_bytes - 1) >> bits) + 1 == had) shift = bits;
  }
  return choices.one_in(2) ? (wanted + nudge) << shift
                           : request_bytes + ((wanted + nudge - had) << shift);
}

void make_room(Program& program, Bytes bytes, Choices& choices) {
  const Bytes capacity = capacity_of(program);
  if (bytes <= capacity / 4 || bytes > kLargestGeneratedDeviceBytes) return;
  const Bytes times = program.limits.abort_on_oom ? 128 : 1 + choices.below(4);
  program.capacity_bytes =
      std::min(capacity + (bytes / (2 * MiB) + 1) * 2 * MiB * times, kMaxCapacityBytes);
}

void resize(Program& program, Choices& choices, std::span<const feedback::Comparison> comparisons) {
  std::vector<op::Alloc*> allocs;
  for (Op& op : program.ops) {
    if (auto* alloc = std::get_if<op::Alloc>(&op)) allocs.push_back(alloc);
  }
  std::vector<feedback::Comparison> used;
  std::ranges::copy_if(comparisons, std::back_inserter(used),
                       [](const auto& seen) { return seen.left != seen.right; });
  if (allocs.empty()) return;
  const Bytes bytes = used.empty() || choices.one_in(6)
                          ? choices.among(allocs)->bytes
                          : size_to_turn(choices.among(used), choices);
  const bool is_too_large = program.limits.abort_on_oom && bytes > GiB;
  if (is_too_large || (bytes == 0 && program.limits.no_zero_size)) return;
  choices.among(allocs)->bytes = bytes;
  make_room(program, bytes, choices);
}

/// Its blocks get numbers that the rest of the program does not have.
void insert_generated(Program& program, Choices& choices, const Generator& generator) {
  const auto at = program.ops.begin() + std::ptrdiff_t(choices.below(program.ops.size() + 1));
  LiveBlocks live;
  std::for_each(program.ops.begin(), at, [&](const Op& op) { live.apply(op); });
  Op op = generator.next(choices, live);
  if (auto* alloc = std::get_if<op::Alloc>(&op)) alloc->block = ~BlockId{0};
  program.ops.insert(at, std::move(op));
}

}  // namespace

Program mutated(Program program, Choices& choices, const Profile& profile,
                std::span<const feedback::Comparison> comparisons) {
  if (program.ops.empty() || choices.one_in(16))
    return generate_program(choices, 1 + choices.below(24), profile);
  const Generator generator(choices, profile);
  program.config = generator.header().config;
  program.limits = generator.header().limits;
  program.claims = generator.header().claims;
  for (std::uint64_t count = 1 + choices.below(3); count != 0; --count) {
    program = without_expectations(program);
    const std::uint64_t kind = choices.below(12);
    if (kind < 5) {
      resize(program, choices, comparisons);
    } else if (kind < 9 || program.ops.empty()) {
      insert_generated(program, choices, generator);
    } else if (kind < 11) {
      program.ops.erase(program.ops.begin() + std::ptrdiff_t(choices.below(program.ops.size())));
    } else {
      program.capacity_bytes = generator.header().capacity_bytes;
      program.driver = generator.header().driver;
    }
  }
  return normalized(program);
}

Program crossed(Program first, const Program& second, Choices& choices) {
  first.ops.resize(choices.below(first.ops.size() + 1), op::Heal{});
  // A block that the second has allocated before the cut stands for the first's of that number.
  first.ops.insert(first.ops.end(),
                   second.ops.begin() + std::ptrdiff_t(choices.below(second.ops.size() + 1)),
                   second.ops.end());
  return without_expectations(first);
}

}  // namespace vmmref
