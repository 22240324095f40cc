// What the stand-in libcuda.so.1 shares with the stand-in runtimes besides CUDA's own functions.
#pragma once

#include <tuple>
#include <utility>

#include "shim/abi.h"

namespace vmmref::shim {

/// Has no destructor, because a program's static destructors still call CUDA.
struct ThreadState {
  /// Which attachment this belongs to.
  std::uint64_t generation = 0;
  std::array<Context, 256> stack{};
  std::size_t depth = 0;
  /// The runtime's device while no context is current.
  int device = 0;
  Result last_error = Result::success;
  /// Of the launch that nvcc's code is about to make.
  Stream launch_stream = Stream::legacy;
  /// Set during a call to a _ptsz or _ptds function.
  bool null_is_per_thread = false;
};

inline constexpr int kCurrentDevice = -1;

extern "C" {
ThreadState* vmmref_shim_thread();
/// Initialises the driver and makes the device's primary context current. With kCurrentDevice, a
/// usable context that is current stays so.
Result vmmref_shim_bind(int device);
/// Reports an entry point, or a use of one, as our limit.
Result vmmref_shim_unmodelled(const char* what);
/// As NVML does, it answers without initialising the driver.
int vmmref_shim_device_count();
/// Stands for a kernel launch.
Result vmmref_shim_launch(Stream stream);
}

class PerThreadDefault {
 public:
  PerThreadDefault() : was_(std::exchange(vmmref_shim_thread()->null_is_per_thread, true)) {}
  PerThreadDefault(const PerThreadDefault&) = delete;
  PerThreadDefault& operator=(const PerThreadDefault&) = delete;
  ~PerThreadDefault() { vmmref_shim_thread()->null_is_per_thread = was_; }

 private:
  bool was_;
};

template <class... Parameters>
std::tuple<Parameters...>* parameters_of(Result (*)(Parameters...));
template <auto kFunction, std::size_t kIndex>
using Parameter =
    std::tuple_element_t<kIndex, std::remove_pointer_t<decltype(parameters_of(kFunction))>>;

}  // namespace vmmref::shim

#define VMMREF_PARAMETERS_1(f) Parameter<f, 0> a0
#define VMMREF_PARAMETERS_2(f) VMMREF_PARAMETERS_1(f), Parameter<f, 1> a1
#define VMMREF_PARAMETERS_3(f) VMMREF_PARAMETERS_2(f), Parameter<f, 2> a2
#define VMMREF_PARAMETERS_4(f) VMMREF_PARAMETERS_3(f), Parameter<f, 3> a3
#define VMMREF_PARAMETERS_5(f) VMMREF_PARAMETERS_4(f), Parameter<f, 4> a4
#define VMMREF_PARAMETERS_6(f) VMMREF_PARAMETERS_5(f), Parameter<f, 5> a5
#define VMMREF_ARGUMENTS_1 a0
#define VMMREF_ARGUMENTS_2 VMMREF_ARGUMENTS_1, a1
#define VMMREF_ARGUMENTS_3 VMMREF_ARGUMENTS_2, a2
#define VMMREF_ARGUMENTS_4 VMMREF_ARGUMENTS_3, a3
#define VMMREF_ARGUMENTS_5 VMMREF_ARGUMENTS_4, a4
#define VMMREF_ARGUMENTS_6 VMMREF_ARGUMENTS_5, a5

/// Defines `name` as another name for `function`, which has `count` parameters.
#define VMMREF_ALIAS(name, function, count) \
  Result name(VMMREF_PARAMETERS_##count(function)) { return function(VMMREF_ARGUMENTS_##count); }

/// Defines the variant of `function` in which the null stream is the per-thread one.
#define VMMREF_PER_THREAD(function, suffix, count)               \
  Result function##suffix(VMMREF_PARAMETERS_##count(function)) { \
    const PerThreadDefault scope;                                \
    return function(VMMREF_ARGUMENTS_##count);                   \
  }
