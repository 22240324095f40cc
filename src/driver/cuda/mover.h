#pragma once

#include <mutex>
#include <span>

#include "driver/cuda/api.h"
#include "driver/cuda/tiles.h"

namespace vmmref::cuda {

/// Driver::move for one device: a kernel that works in place, launched once for each wave of tiles.
/// The device's context must be current in every call and in the destructor.
class Mover {
 public:
  explicit Mover(const Api& api) : api_(api) {}
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover();

  /// Acquires all that move() needs. It compiles the kernel, and may wait for the device.
  Result open();
  /// All ranges must be accessible: the kernel would find a bad one only by losing the device.
  Result move(std::span<const Copy> batch, const std::function<void()>& meanwhile);

 private:
  Result queue(std::span<const Tile> wave) const;

  const Api& api_;
  /// Held for a whole batch, as there is one table.
  std::mutex mutex_;
  /// Non-blocking, so that a move waits for no other work. Legacy until it is opened.
  Stream stream_ = Stream::legacy;
  Module module_ = Module::none;
  Function kernel_ = Function::none;
  /// The module's room for one wave.
  Address table_ = 0;
};

}  // namespace vmmref::cuda
