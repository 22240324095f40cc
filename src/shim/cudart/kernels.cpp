// What code from nvcc calls. Registering device code does nothing, and kernels do not run.
// Parameters that would go unread are left out, which C's calling convention allows.
#include "shim/cudart/runtime.h"

namespace vmmref::shim {
extern "C" {

void** __cudaRegisterFatBinary() {
  static void* module = nullptr;
  return &module;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
void __cudaRegisterHostVar() {}
void __cudaRegisterUnifiedTable() {}
char __cudaInitModule() { return 1; }

unsigned __cudaPushCallConfiguration() { return 0; }

Result __cudaPopCallConfiguration(Dim3* grid, Dim3* block, Bytes* shared_bytes, Stream* stream) {
  *grid = *block = {1, 1, 1};
  *shared_bytes = 0;
  *stream = Stream::legacy;
  return Result::success;
}

Result __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return Result::success;
}

Result cudaFuncSetAttribute() { return Result::success; }

Result cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) {
  *blocks = 1;
  return Result::success;
}
VMMREF_ALIAS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
             cudaOccupancyMaxActiveBlocksPerMultiprocessor, 1)

#define VMMREF_LAUNCH(name)                                                    \
  Result name() { return in_context(vmmref_shim_launch, "cudaLaunchKernel"); } \
  Result name##_ptsz() { return name(); }

VMMREF_LAUNCH(__cudaLaunchKernel)
VMMREF_LAUNCH(cudaLaunchKernel)
VMMREF_LAUNCH(cudaLaunchKernelExC)
VMMREF_LAUNCH(cudaLaunchCooperativeKernel)

}  // extern "C"
}  // namespace vmmref::shim
