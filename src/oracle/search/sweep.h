// The fault sweep: every way in which one or two of a program's driver calls can fail.
#pragma once

#include <functional>

#include "oracle/judge/execute.h"
#include "program/generate/profile.h"

namespace vmmref {

enum class SweepDepth {
  singles,
  pairs,
  /// Only the pairs in which a call fails once, and then the very next: a rollback's first call.
  rollbacks,
};

/// Gets each variant and its result, and says whether to go on.
using SweepVisitor = std::function<bool(const Program&, const RunResult&)>;

/// Runs the program as it is, without its `expect` lines. Then, for each driver call of that run,
/// runs it with that call failing once, and with that kind of call failing from there on. For
/// pairs, does the same again for each later call of every run with one fault, which reaches the
/// calls that only a rollback makes. A variant is the program with `fail` lines added; one whose
/// run was stopped gets no more. Only calls from operation `first_op` on are failed. Returns
/// whether it came to the end.
bool sweep(const Program& program, const Executor& execute, SweepDepth depth,
           const SweepVisitor& visit, std::size_t first_op = 0, FaultSet faults = FaultSet::all);

}  // namespace vmmref
