// What is asked of a run.
#pragma once

#include <chrono>

#include "oracle/run/result.h"

namespace vmmref {

struct RunOptions {
  /// Run the inside checks after every step, whatever they cost.
  bool thorough = true;
  /// Fill in RunResult::calls.
  bool log_calls = false;
  /// A real driver to mirror every call to, or null.
  Testbed* gpu = nullptr;
  /// Whether to add the operations that free everything at the end, and the checks that need that.
  bool close = true;
  bool stop_at_oom = false;
  /// Whether the closing cycles go on while nothing grows, in case something does only seldom.
  bool patient = true;
  /// Whether a few cycles of steady growth count as a leak, and a leak ends them. That has to be
  /// confirmed without this.
  bool hasty = false;
  /// The invariant that may add operations after a failed request. They change what the rest of the
  /// run sees, so its figures are not the program's.
  std::optional<Invariant> inquiry{};
  /// For a child process: how long one call to the subject may sleep. It may compute half as long.
  std::chrono::milliseconds patience = std::chrono::seconds(20);
  /// For a child process: whether what it prints goes on to our standard error.
  bool show_output = false;
  /// For a child process: asked now and then.
  std::function<bool()> give_up{};
  /// For a child process: whether it may be one that has made other runs, and has been reset.
  bool reuse_process = false;
  /// For a child process: fill in RunResult::sightings. Entries and frees of host memory, which are
  /// many, count only from this step on.
  bool trace = false;
  std::uint64_t first_detailed_step = UINT64_MAX;
  /// So many operations need no inside checks: an earlier run began with the same, or only the
  /// figures are wanted.
  std::size_t checked_ops = 0;
  /// Told of progress now and then, the closing checks being one past the last operation.
  std::function<void(std::size_t op_index)> on_op{};
  /// Told of each call to the subject, each driver call and each added operation, in the process
  /// that runs them.
  std::function<void(const Step&)> on_step{};
  std::function<void(const LoggedCall&)> on_call{};
  std::function<void(const Added&)> on_added{};
  /// Likewise: a call to the subject has returned; the mock is noting something.
  std::function<void()> on_return{};
  std::function<void()> on_note{};
  /// Likewise, on a thread that is stuck.
  std::function<void(const std::string& thread)> on_stuck{};
};

/// Whether the program is small enough for RunOptions::thorough in a search.
inline bool is_cheap_to_watch(const Program& program) {
  return program.ops.size() < 1000 && program.capacity_bytes.value_or(0) <= 16 * GiB;
}

/// A call may take longer where there are thousands of blocks.
inline std::chrono::milliseconds patience_for(const Program& program,
                                              std::chrono::milliseconds usual) {
  return usual * std::min<int>(1 + static_cast<int>(program.ops.size() / 256), 16);
}

/// Runs a program once, on a fresh subject.
using Executor = std::function<RunResult(const Program&, const RunOptions&)>;

}  // namespace vmmref
