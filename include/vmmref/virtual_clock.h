// Time that passes only when somebody waits, so that a test of a timeout takes none.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "vmmref/driver.h"

namespace vmmref {

/// Other threads are played by scheduled actions. A wait releases its lock and runs them in order
/// of time, until its condition holds or its deadline comes. An action may itself wait.
class VirtualClock final : public Clock {
 public:
  Time now() override;
  void wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                  Time deadline, const std::function<bool()>& ready) override;

  void after(Time delay, std::function<void()> action);
  /// From now on the time is this, and a wait is one on the signal. For threads that a scheduler
  /// runs in a time of its own.
  void follow(std::function<Time()> time) { followed_ = std::move(time); }
  /// Runs all that is scheduled.
  void run();
  /// How many waits have begun.
  std::uint64_t waits() const { return waits_; }

 private:
  /// Advances to the next action and runs it, or to `deadline` if none comes by then.
  bool run_next(Time deadline);

  std::mutex mutex_;
  Time now_{};
  std::function<Time()> followed_;
  std::atomic<std::uint64_t> waits_ = 0;
  std::multimap<Time, std::function<void()>> actions_;
};

}  // namespace vmmref
