#include "oracle/execute.h"

#include <algorithm>

#include "oracle/reference_subject.h"
#include "oracle/runner.h"

namespace vmmref {
namespace {

void judge_expected_violations(const Program& program, RunResult& result) {
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const auto* expect = std::get_if<op::Expect>(&program.ops[i]);
    if (expect == nullptr || expect->outcome != op::Expect::Outcome::violation) continue;
    const bool met =
        std::any_of(result.violations.begin(), result.violations.end(),
                    [&](const Violation& v) { return name_of(v.invariant) == expect->name; });
    result.violation_expected |= met;
    if (!met)
      result.unmet.push_back(
          {i, "expected a violation of " + expect->name + ", but there was none"});
  }
}

/// The request must work on a fresh subject that has no more room, and at the end of the same
/// program without its faults.
bool fault_is_to_blame(const Program& program, const RunResult& result, const Executor& execute,
                       const RunOptions& options) {
  const op::Probe request = *result.unrecovered;
  RunOptions quiet{.thorough = false, .gpu = options.gpu, .patience = options.patience};
  Program twin = program;
  twin.ops = {op::Occupy{result.unrecovered_beside_bytes, request.device}, request};
  const RunResult fresh = execute(twin, quiet);
  if (fresh.ooms != 0 || fresh.errors != 0 || fresh.stopped) return false;

  twin.ops = program.ops;
  std::erase_if(twin.ops, [](const Op& op) { return std::holds_alternative<op::Fail>(op); });
  quiet.last_request = request;
  const RunResult faultless = execute(twin, quiet);
  return !faultless.unrecovered && !faultless.stopped;
}

}  // namespace

Executor in_process(SubjectFactory factory) {
  return [factory = std::move(factory)](const Program& program, const RunOptions& options) {
    Runner runner(program, factory, options);
    for (std::span<const Op> ops = program.ops; !ops.empty() && runner.step(ops);)
      ops = ops.subspan(1);
    return options.close ? runner.finish() : runner.abandon();
  };
}

RunResult run_program(const Program& program, const Executor& execute, const RunOptions& options) {
  RunResult result = execute(program, options);
  if (result.unrecovered && !result.stopped &&
      fault_is_to_blame(program, result, execute, options)) {
    result.violations.push_back(
        {Invariant::failure_atomic,
         fmt::format("with faults off and everything freed{}, a request for {} bytes still "
                     "fails; without the fault it succeeds",
                     result.abilities.trim ? " and trimmed" : "", result.unrecovered->bytes),
         program.ops.size(), "stuck"});
  }
  judge_expected_violations(program, result);
  return result;
}

RunResult run_program(const Program& program, const RunOptions& options) {
  return run_program(program, in_process(reference_subject()), options);
}

}  // namespace vmmref
