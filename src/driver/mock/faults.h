#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "vmmref/fault.h"

namespace vmmref::mock {

/// Counts driver calls and decides which of them fail by injection.
class Faults {
 public:
  void inject(const Fault& fault) { armed_.push_back(fault); }
  void heal() { armed_.clear(); }
  /// Gives what it was before.
  bool pause(bool paused) { return std::exchange(paused_, paused); }
  bool is_paused() const { return paused_; }
  void limit_calls(std::uint64_t calls) { calls_left_ = calls; }
  const std::array<std::uint64_t, kCallCount>& calls() const { return calls_; }

  /// Counts the call and gives the code that it must fail with, or success. Throws TooManyCalls.
  Result on_call(Call call);

 private:
  /// `nth` counts down, and stays at 1 in a persistent fault.
  std::vector<Fault> armed_;
  std::array<std::uint64_t, kCallCount> calls_{};
  std::uint64_t calls_left_ = std::numeric_limits<std::uint64_t>::max();
  bool paused_ = false;
};

}  // namespace vmmref::mock
