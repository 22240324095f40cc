// What the plug-in needs of PyTorch beyond its pluggable interface, reached through its exported
// symbols. A mangled name pins a function's parameters, so one that has changed is simply not
// found.
#pragma once

#include <cstdint>

namespace vmmref::plugin {

/// c10::Device and c10::Stream.
struct TorchDevice {
  std::int8_t type = 1;
  std::int8_t index = 0;
};
struct TorchStream {
  TorchDevice device;
  /// That of a stream which PyTorch did not make, and whose owner may destroy it, is its handle.
  std::int64_t id = 0;
};

/// Null unless the library is loaded, and it or one that it needs has the name.
void* torch_symbol(const char* library, const char* name);

/// Makes a virtual function of every CUDAPluggableAllocator lead to `ours`. `name` is the end of
/// its mangled name. Gives the old function, or null if nothing was changed.
void* replace_method(const char* name, void* ours);

}  // namespace vmmref::plugin
