// What the stand-in libcuda.so.1 exports to a process that brings its own mock. The host loads it
// with dlopen, and both are of one build.
#pragma once

#include "vmmref/mock_driver.h"

namespace vmmref::shim {

struct Host {
  MockDriver* mock = nullptr;
  /// The subject used an entry point, or a use of one, that is not modelled. If this returns, the
  /// call fails.
  void (*unmodelled)(const char* what) = nullptr;
  /// The mock threw TooManyCalls, which must not unwind through a C caller. Does not return.
  void (*too_many_calls)(const char* what) = nullptr;
  /// If not null, it is set by a call that the mock does not count, and whose answer or effect
  /// would not hold for another mock.
  bool* is_dependent = nullptr;
  /// If not null, this gets the calls in the mock's place, and passes them on to it and to a GPU.
  Testbed* mirror = nullptr;
  /// If not null, it comes before and after each entry point, outside any lock of the stand-ins'.
  void (*at_entry)(bool enters) = nullptr;
};

}  // namespace vmmref::shim

extern "C" {
/// From now on every entry point goes to this host. Comes before the subject is loaded.
void vmmref_shim_attach(const vmmref::shim::Host* host);
/// Comes before each call to the subject: makes the device and its primary context current on this
/// thread, for the driver and the runtime alike, and forgets how often anything has been polled.
void vmmref_shim_enter(int device);
}
