// The input is a program, which the reference allocator runs with every checker on.
#include <fmt/core.h>

#include "harness.h"
#include "oracle/judge/execute.h"
#include "program/binary/binary.h"

namespace vmmref::fuzz {
namespace {

// The checks cost time for each page and block, and a small device is full sooner.
constexpr Bytes kMostCapacityBytes = 128 * MiB;
constexpr std::size_t kMostOperations = 200;

/// At most, with those that are repeated.
std::uint64_t operations_run(const Program& program) {
  std::uint64_t count = program.ops.size();
  for (const Op& op : program.ops) {
    if (const auto* repeat = std::get_if<op::Repeat>(&op))
      count += std::uint64_t{repeat->count} * repeat->last;
  }
  return count;
}

/// A long program is skipped and not cut, so that `vmmref shrink --fuzz-input` sees what ran here.
bool is_small(const Program& program) {
  return program.capacity_bytes && *program.capacity_bytes <= kMostCapacityBytes &&
         operations_run(program) <= kMostOperations;
}

RunResult run(const Program& program) {
  try {
    return run_program(program);
  } catch (const InputError& error) {
    fail(fmt::format("a well-formed program is refused: {}", error.what()), to_text(program));
  }
}

}  // namespace

void test_one(std::string_view input) {
  const Program program = from_binary(input);
  if (!is_small(program)) return;
  const RunResult result = run(program);
  if (result.violations.empty()) return;
  const Violation& violation = result.violations.front();
  fail(fmt::format("{} at operation {}: {}", name_of(violation.invariant), violation.op_index + 1,
                   violation.message),
       to_text(program));
}

}  // namespace vmmref::fuzz
