#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include "driver/cuda/access_ledger.h"
#include "driver/cuda/api.h"
#include "driver/cuda/kernels.h"
#include "driver/cuda/mover.h"

namespace vmmref::cuda {

/// One GPU: its primary context, and what we keep in it. It takes nothing until its first call.
class Device {
 public:
  Device(const Api& api, int ordinal) : api_(api), ordinal_(ordinal) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() { close(); }

  /// Runs `body`, which gives a Result, with the primary context current.
  template <class Body>
  Result call(Body&& body) {
    if (const Result result = admit(); failed(result)) return result;
    return in_context(body);
  }

  AccessLedger& access() { return access_; }

  // These are for the body of a call.
  const DeviceInfo& info() const { return info_; }
  Kernels& kernels() { return *kernels_; }
  Result move(std::span<const Copy> batch, const std::function<void()>& meanwhile);

 private:
  /// Pushing and popping restores the thread's context, also if it had none.
  template <class Body>
  Result in_context(Body&& body) {
    if (const Result result = api_.context_push(context_); failed(result)) return result;
    const Result result = body();
    Context popped = Context::none;
    ignore(api_.context_pop(&popped));
    return result;
  }

  Result admit();
  Result open();
  Result equip();
  void close();

  const Api& api_;
  const int ordinal_;
  AccessLedger access_{api_};
  /// Held while opening. What follows `is_open_` does not change once that is true.
  std::mutex mutex_;
  /// The code of a move that failed half way, which the driver itself may not repeat.
  std::atomic<Result> lost_ = Result::success;
  std::atomic<bool> is_open_ = false;
  int handle_ = 0;
  Context context_ = Context::none;
  DeviceInfo info_;
  std::optional<Mover> mover_;
  std::optional<Kernels> kernels_;
};

}  // namespace vmmref::cuda
