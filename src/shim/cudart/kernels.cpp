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

unsigned __cudaPushCallConfiguration(Dim3 /*grid*/, Dim3 /*block*/, Bytes /*shared*/,
                                     Stream stream) {
  vmmref_shim_thread()->launch_stream = stream;
  return 0;
}

Result __cudaPopCallConfiguration(Dim3* grid, Dim3* block, Bytes* shared_bytes, Stream* stream) {
  *grid = *block = {1, 1, 1};
  *shared_bytes = 0;
  *stream = vmmref_shim_thread()->launch_stream;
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

Result cudaLaunchKernel(const void* /*kernel*/, Dim3 /*grid*/, Dim3 /*block*/, void* /*arguments*/,
                        Bytes /*shared*/, Stream stream) {
  return in_context(vmmref_shim_launch, stream);
}

Result cudaLaunchKernelExC(const LaunchConfig* config) {
  return in_context(vmmref_shim_launch, config->stream);
}

VMMREF_ALIAS(__cudaLaunchKernel, cudaLaunchKernel, 6)
VMMREF_ALIAS(cudaLaunchCooperativeKernel, cudaLaunchKernel, 6)
VMMREF_PER_THREAD(__cudaLaunchKernel, _ptsz, 6)
VMMREF_PER_THREAD(cudaLaunchKernel, _ptsz, 6)
VMMREF_PER_THREAD(cudaLaunchKernelExC, _ptsz, 1)
VMMREF_PER_THREAD(cudaLaunchCooperativeKernel, _ptsz, 6)

}  // extern "C"
}  // namespace vmmref::shim
