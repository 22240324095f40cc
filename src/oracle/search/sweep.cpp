#include "oracle/search/sweep.h"

namespace vmmref {
namespace {

struct Variant {
  Program program;
  /// Where in its log the calls start that have not been failed yet.
  std::size_t first_call = 0;
  std::size_t first_op = 0;
  FaultSet faults = FaultSet::all;
  bool only_rollbacks = false;
  std::size_t checked_ops = 0;
};

/// The program with the call at `index` of its log made to fail.
Program failing(const Program& program, const std::vector<LoggedCall>& log, std::size_t index,
                bool persistent) {
  const LoggedCall& target = log[index];
  op::Fail fail{target.record.call, 0, persistent};
  for (std::size_t i = index + 1; i != 0 && log[i - 1].op_index == target.op_index; --i) {
    if (log[i - 1].record.call == fail.call) ++fail.nth;
  }
  Program variant = program;
  variant.ops.insert(variant.ops.begin() + static_cast<std::ptrdiff_t>(target.op_index), fail);
  return variant;
}

/// Visits the variants that have exactly `more` further faults.
bool descend(const Variant& variant, int more, const Executor& execute, const SweepVisitor& visit) {
  const RunOptions options{
      .log_calls = more != 0, .close = more == 0, .checked_ops = variant.checked_ops};
  if (more == 0) return visit(variant.program, run_once(variant.program, execute, options));
  const RunResult result = execute(variant.program, options);
  // The calls before a violation that needs no fault may hide others.
  if (result.abandoned || (result.stopped && variant.first_call != 0)) return !result.abandoned;
  for (std::size_t i = variant.first_call; i < result.calls.size(); ++i) {
    const LoggedCall& call = result.calls[i];
    const bool in_range =
        call.op_index >= variant.first_op && call.op_index < variant.program.ops.size();
    if (!in_range || call.record.injected || !includes(variant.faults, call.record.call)) continue;
    for (const bool persistent : {false, true}) {
      if (persistent && variant.only_rollbacks) continue;
      const Variant next{failing(variant.program, result.calls, i, persistent),
                         i + 1,
                         0,
                         variant.faults,
                         variant.only_rollbacks,
                         call.op_index};
      if (!descend(next, more - 1, execute, visit)) return false;
    }
    if (variant.only_rollbacks && more == 1) break;
  }
  return true;
}

}  // namespace

bool sweep(const Program& program, const Executor& execute, SweepDepth depth,
           const SweepVisitor& visit, std::size_t first_op, FaultSet faults) {
  Variant plain{program, 0, first_op, faults, depth == SweepDepth::rollbacks};
  plain.program.lines.clear();
  std::erase_if(plain.program.ops,
                [](const Op& op) { return std::holds_alternative<op::Expect>(op); });
  for (int count = 0; count <= (depth == SweepDepth::singles ? 1 : 2); ++count) {
    if (count == 1 && plain.only_rollbacks) continue;
    if (!descend(plain, count, execute, visit)) return false;
  }
  return true;
}

}  // namespace vmmref
