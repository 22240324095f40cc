#pragma once

#include <mutex>
#include <span>

#include "driver/cuda/api.h"

namespace vmmref::cuda {

/// Driver::move for one device, made of the driver's copies, which must not overlap. The device's
/// context must be current in every call and in the destructor.
class Mover {
 public:
  explicit Mover(const Api& api) : api_(api) {}
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover();

  /// Acquires all that move() needs.
  Result open();
  Result move(std::span<const Copy> batch);

 private:
  Result check(Address address, Bytes bytes) const;
  Result queue(const Copy& copy) const;
  Result queue_direct(const Copy& piece) const;
  Result queue_staged(const Copy& piece) const;

  const Api& api_;
  /// Held for a whole batch, as there is one staging buffer.
  std::mutex mutex_;
  /// Non-blocking, so that a move waits for no other work. Legacy until it is opened.
  Stream stream_ = Stream::legacy;
  Address staging_ = 0;
};

}  // namespace vmmref::cuda
