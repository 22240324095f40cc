// Running a whole program, in this process or in a child.
#pragma once

#include <chrono>
#include <functional>

#include "oracle/run_result.h"
#include "oracle/subject.h"
#include "vmmref/testbed.h"

namespace vmmref {

struct RunOptions {
  /// Run the inside checks after every step, whatever they cost.
  bool thorough = true;
  /// Fill in RunResult::calls.
  bool log_calls = false;
  /// A real driver to mirror every call to, or null.
  Testbed* gpu = nullptr;
  /// Told of each operation as it starts, the closing checks being one past the last.
  std::function<void(std::size_t op_index)> on_op{};
  /// Told of each of the subject's driver calls.
  std::function<void(const LoggedCall&)> on_call{};
};

/// Runs a program once, on a fresh subject.
using Executor = std::function<RunResult(const Program&, const RunOptions&)>;

Executor in_process(SubjectFactory factory);

/// Runs `inner` in a child process. A crash, an abort, or an operation that takes longer than
/// `patience` becomes a violation of `terminates`. An InputError is thrown again here.
Executor in_child(Executor inner, std::chrono::milliseconds patience = std::chrono::seconds(20));

/// Runs the program, and judges what needs the whole run: `expect violation`, and whether a request
/// that stays broken after a fault works on a fresh subject.
RunResult run_program(const Program& program, const Executor& execute,
                      const RunOptions& options = {});

/// The same for the reference, in this process.
RunResult run_program(const Program& program, const RunOptions& options = {});

}  // namespace vmmref
