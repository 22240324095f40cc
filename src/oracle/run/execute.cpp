#include "oracle/run/execute.h"

#include "oracle/reference_subject.h"
#include "oracle/run/runner.h"

namespace vmmref {

Executor in_process(SubjectFactory factory) {
  return [factory = std::move(factory)](const Program& program, const RunOptions& options) {
    Runner runner(program, factory, options);
    while (runner.step()) {
    }
    return runner.finish(options.close);
  };
}

Program expanded(const Program& program, const Violation& violation) {
  Program whole = program;
  whole.ops.clear();
  auto added = violation.added.begin();
  for (std::size_t i = 0; i <= violation.op_index; ++i) {
    if (i < program.ops.size()) whole.ops.push_back(program.ops[i]);
    for (; added != violation.added.end() && added->op_index == i; ++added)
      whole.ops.push_back(added->op);
  }
  return whole;
}

RunResult run_once(const Program& program, const Executor& execute, const RunOptions& options) {
  RunResult result = execute(program, options);
  RunOptions aside{.thorough = false, .gpu = options.gpu, .close = false};
  aside.patience = options.patience;
  aside.reuse_process = options.reuse_process;
  aside.give_up = options.give_up;
  const RunTwin run_twin = [&](const Program& twin) { return execute(twin, aside); };
  for (const auto settle : {settle_doubts, settle_waste, settle_picks, settle_rivalries})
    settle(program, result, run_twin);
  return result;
}

RunResult run_program(const Program& program, const Executor& execute, const RunOptions& options) {
  RunResult result = run_once(program, execute, options);
  for (std::size_t i = 0; i < result.inquiries.size(); ++i) {
    if (!result.inquiries[i]) continue;
    RunOptions own = options;
    own.close = own.show_output = false;
    own.inquiry = static_cast<Invariant>(i);
    const RunResult inquiry = run_once(program, execute, own);
    result.judged[i] = std::max(result.judged[i], inquiry.judged[i]);
    if (!result.unmodelled) result.unmodelled = inquiry.unmodelled;
    for (const Violation& violation : inquiry.violations) result.add(violation);
  }
  std::stable_sort(result.violations.begin(), result.violations.end(),
                   [](const auto& a, const auto& b) { return a.op_index < b.op_index; });
  judge_expected_violations(program, result);
  return result;
}

RunResult run_program(const Program& program, const RunOptions& options) {
  return run_program(program, in_process(reference_subject()), options);
}

}  // namespace vmmref
