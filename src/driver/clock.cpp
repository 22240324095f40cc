#include "vmmref/driver.h"

namespace vmmref {

Clock::Time Clock::now() { return std::chrono::steady_clock::now().time_since_epoch(); }

void Clock::wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                       Time deadline, const std::function<bool()>& ready) {
  signal.wait_until(lock, std::chrono::steady_clock::time_point(deadline), ready);
}

}  // namespace vmmref
