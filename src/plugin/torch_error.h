#pragma once

#include "vmmref/status.h"

namespace vmmref::plugin {

/// Throws the failure's message. An OOM is a c10::OutOfMemoryError, which PyTorch's own code
/// catches to try again with less, if the process has a PyTorch whose class we recognise. Anything
/// else is a std::runtime_error.
[[noreturn]] void throw_failure(const Status& status);

}  // namespace vmmref::plugin
