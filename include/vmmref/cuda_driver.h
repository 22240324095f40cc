// The real driver. libcuda is loaded at run time, so nothing here needs the CUDA Toolkit.
#pragma once

#include <memory>
#include <stdexcept>

#include "vmmref/testbed.h"

namespace vmmref {

/// There is no libcuda, no GPU, or a driver that is too old. what() says which.
struct NoGpu : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws NoGpu.
std::unique_ptr<Testbed> load_cuda_driver();

}  // namespace vmmref
