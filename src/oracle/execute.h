// Running a whole program, in this process or in a child.
#pragma once

#include <chrono>
#include <functional>

#include "oracle/run_result.h"
#include "vmmref/oracle_subject.h"
#include "vmmref/testbed.h"

namespace vmmref {

/// What follows an OOM of somebody else's allocator. Judging it takes further requests and a trim.
enum class OnOom { judge, go_on, stop };

struct RunOptions {
  /// Run the inside checks after every step, whatever they cost.
  bool thorough = true;
  /// Fill in RunResult::calls.
  bool log_calls = false;
  /// A real driver to mirror every call to, or null.
  Testbed* gpu = nullptr;
  /// Whether to free everything at the end, and make the checks that need that.
  bool close = true;
  OnOom on_oom = OnOom::judge;
  /// A request to make at the end, as if a fault had spoiled it.
  std::optional<op::Probe> last_request{};
  /// For a child process: how long one call to the subject may sleep. It may compute half as long.
  std::chrono::milliseconds patience = std::chrono::seconds(20);
  /// Told of each call to the subject as it starts, the closing checks being one past the last.
  std::function<void(std::size_t op_index)> on_op{};
  /// Told of each of the subject's driver calls.
  std::function<void(const LoggedCall&)> on_call{};
};

/// Runs a program once, on a fresh subject.
using Executor = std::function<RunResult(const Program&, const RunOptions&)>;

Executor in_process(SubjectFactory factory);

/// Runs `inner` in a child process. A crash, an abort or a hang becomes a violation of
/// `terminates`. An InputError is thrown again here.
Executor in_child(Executor inner);

/// The cause of a hang that may be no more than a long sleep.
inline constexpr const char* kAsleep = "asleep";

/// These end the child of in_child at once, for a subject that no exception may pass through.
[[noreturn]] void end_child_at_unmodelled(const char* what);
[[noreturn]] void end_child_at_too_many_calls(const char* what);

/// Runs the program, and judges what needs the whole run: `expect violation`, and whether a request
/// that stays broken after a fault would have worked without the fault.
RunResult run_program(const Program& program, const Executor& execute,
                      const RunOptions& options = {});

/// The same for the reference, in this process.
RunResult run_program(const Program& program, const RunOptions& options = {});

}  // namespace vmmref
