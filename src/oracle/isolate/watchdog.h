#pragma once

#include <sys/types.h>

#include "oracle/isolate/child_process.h"

namespace vmmref {

/// Tells a child process that hangs from one that is only kept waiting by a busy machine: time
/// counts only while the child computes or sleeps. It also caps the child's memory.
class Watchdog {
 public:
  struct Verdict {
    const char* way;
    const char* text;
  };
  static constexpr int kIntervalMs = 20;

  /// The child may take 1 GiB more than its parent has, and `books_bytes`.
  Watchdog(pid_t child, std::chrono::milliseconds patience, Bytes books_bytes)
      : child_(child), patience_(patience), books_bytes_(books_bytes) {}

  /// `progress` changes whenever the child gets on.
  std::optional<Verdict> look(std::uint64_t progress);

 private:
  using Steady = std::chrono::steady_clock;

  pid_t child_;
  std::chrono::milliseconds patience_;
  Bytes books_bytes_;
  Steady::time_point looked_at_ = Steady::now();
  /// The rest is since the last progress.
  std::uint64_t progress_ = 0;
  Bytes memory_at_first_ = 0;
  std::chrono::milliseconds cpu_at_first_{0};
  Steady::duration asleep_{0};
};

}  // namespace vmmref
