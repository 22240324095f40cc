#include "vmmref/virtual_clock.h"

#include <algorithm>
#include <utility>

namespace vmmref {

Clock::Time VirtualClock::now() {
  if (followed_) return followed_();
  const std::lock_guard lock(mutex_);
  return now_;
}

void VirtualClock::wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                              Time deadline, const std::function<bool()>& ready) {
  ++waits_;
  if (followed_) return (void)signal.wait_for(lock, deadline - followed_(), ready);
  for (bool ran = true; ran && !ready();) {
    lock.unlock();
    ran = run_next(deadline);
    lock.lock();
  }
}

void VirtualClock::after(Time delay, std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  actions_.emplace(now_ + delay, std::move(action));
}

void VirtualClock::run() {
  while (run_next(Time::max())) {
  }
}

bool VirtualClock::run_next(Time deadline) {
  std::unique_lock lock(mutex_);
  if (actions_.empty() || actions_.begin()->first > deadline) {
    if (deadline != Time::max()) now_ = std::max(now_, deadline);
    return false;
  }
  const auto next = actions_.extract(actions_.begin());
  now_ = std::max(now_, next.key());
  lock.unlock();
  next.mapped()();
  return true;
}

}  // namespace vmmref
