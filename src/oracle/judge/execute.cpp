#include "oracle/judge/execute.h"

#include "oracle/judge/runner.h"
#include "oracle/reference_subject.h"

namespace vmmref {

Executor in_process(SubjectFactory factory) {
  return [factory = std::move(factory)](const Program& program, const RunOptions& options) {
    Runner runner(program, factory, options);
    while (runner.step()) {
    }
    return runner.finish(options.close);
  };
}

RunResult run_once(const Program& program, const Executor& execute, const RunOptions& options) {
  RunResult result = execute(program, options);
  RunOptions aside{.thorough = false, .gpu = options.gpu, .close = false};
  aside.patience = options.patience;
  aside.reuse_process = options.reuse_process;
  aside.give_up = options.give_up;
  const RunTwin run_twin = [&](const Program& twin) { return execute(twin, aside); };
  settle_doubts(program, result, run_twin);
  settle_waste(program, result, run_twin, in_process(reference_subject()));
  settle_picks(program, result, run_twin);
  settle_rivalries(program, result, run_twin);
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
  std::ranges::stable_sort(result.violations, {}, &Violation::op_index);
  judge_expected_violations(program, result);
  return result;
}

RunResult run_program(const Program& program, const RunOptions& options) {
  return run_program(program, in_process(reference_subject()), options);
}

}  // namespace vmmref
