#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>

namespace vmmref {

/// Tells a child process that hangs from one that is only kept waiting by a busy machine: time
/// counts only while the child computes or sleeps.
class Watchdog {
 public:
  enum class Verdict { none, spins, sleeps, deadlocked };
  static constexpr int kIntervalMs = 20;

  Watchdog(pid_t child, std::chrono::milliseconds patience);

  /// `progress` changes whenever the child gets on.
  Verdict look(std::uint64_t progress);

 private:
  using Steady = std::chrono::steady_clock;

  pid_t child_;
  std::chrono::milliseconds patience_;
  Steady::time_point looked_at_ = Steady::now();
  /// The rest is since the last progress.
  std::uint64_t progress_ = 0;
  std::chrono::milliseconds cpu_at_first_{0};
  Steady::duration asleep_{0};
};

}  // namespace vmmref
