// Running a whole program, and judging it.
#pragma once

#include "oracle/run/options.h"

namespace vmmref {

Executor in_process(SubjectFactory factory);

/// Runs the program, and settles its doubts.
RunResult run_once(const Program& program, const Executor& execute, const RunOptions& options);

/// Also makes each inquiry that is asked for, in a run of its own, and judges `expect violation`.
RunResult run_program(const Program& program, const Executor& execute,
                      const RunOptions& options = {});

/// The same for the reference, in this process.
RunResult run_program(const Program& program, const RunOptions& options = {});

}  // namespace vmmref
