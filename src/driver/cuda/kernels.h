#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

#include "driver/cuda/api.h"
#include "vmmref/testbed.h"

namespace vmmref::cuda {

/// The testbed's kernels on one device, loaded when first needed. The device's context must be
/// current in every call and in the destructor.
class Kernels {
 public:
  Kernels(const Api& api, int multiprocessors) : api_(api), multiprocessors_(multiprocessors) {}
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  ~Kernels();

  /// The first load compiles, takes device memory and may wait for the device. Repeatable.
  Result load();
  Result fill(Address address, Bytes bytes, Tag tag, Stream stream);
  Result compare(Address address, Bytes bytes, Tag tag, Stream stream);
  Result use(Address address, Bytes bytes, std::chrono::nanoseconds time, Stream stream);
  Result take_wrong_bytes(Bytes& bytes);

 private:
  using Arguments = std::array<std::uint64_t, 3>;

  Result find_symbols(Module module);
  unsigned blocks_for(Bytes bytes) const;
  /// `function` is a reference because loading sets it.
  Result launch(const Function& function, unsigned blocks, Arguments arguments, Stream stream);

  const Api& api_;
  const int multiprocessors_;
  std::mutex mutex_;
  Module module_ = Module::none;
  Function fill_ = Function::none;
  Function compare_ = Function::none;
  Function use_ = Function::none;
  /// The device's counter only grows: clearing it could lose another thread's count.
  Address counter_ = 0;
  Bytes taken_bytes_ = 0;
};

}  // namespace vmmref::cuda
