// What the runtime adds to the driver: it initialises on first use and remembers the last error.
// Its codes are the driver's.
#pragma once

#include "shim/driver_api.h"

namespace vmmref::shim {

inline Result remember(Result result) {
  if (result != Result::success && result != Result::not_ready)
    vmmref_shim_thread()->last_error = result;
  return result;
}

/// Calls a driver function that needs no context.
template <class Function, class... Arguments>
Result initialised(const Function& function, Arguments... arguments) {
  const Result ready = cuInit(0);
  return remember(ready == Result::success ? function(arguments...) : ready);
}

/// Calls a driver function in the current context, or else in the current device's primary one.
template <class Function, class... Arguments>
Result in_context(const Function& function, Arguments... arguments) {
  const Result ready = vmmref_shim_bind(kCurrentDevice);
  return remember(ready == Result::success ? function(arguments...) : ready);
}

}  // namespace vmmref::shim

/// Defines `name` as the driver's `function`, which has `count` parameters, called through `frame`.
#define VMMREF_FORWARD(name, frame, function, count)  \
  Result name(VMMREF_PARAMETERS_##count(function)) {  \
    return frame(function, VMMREF_ARGUMENTS_##count); \
  }

/// The same in a context, for a function that takes a stream, and so has a _ptsz variant too.
#define VMMREF_FORWARD_ON_STREAM(name, function, count) \
  VMMREF_FORWARD(name, in_context, function, count)     \
  VMMREF_PER_THREAD(name, _ptsz, count)
