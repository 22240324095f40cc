// CUB's CachingDeviceAllocator as a subject, with its default bins and limit.
#include <cuda_runtime.h>

#include <cub/util_allocator.cuh>
#include <stdexcept>

#include "vmmref/subject.h"

namespace {

/// Never destroyed: the mock is gone before static objects are.
cub::CachingDeviceAllocator& allocator = *new cub::CachingDeviceAllocator();
cudaError_t last_result = cudaSuccess;

void require_success(cudaError_t result) {
  last_result = result;
  if (result == cudaSuccess) return;
  // As its callers must, or else CUB would report this error again in a later call.
  cudaGetLastError();
  throw std::runtime_error(cudaGetErrorName(result));
}

}  // namespace

void* vmmref_subject_alloc(size_t bytes, int device, cudaStream_t stream) {
  void* pointer = nullptr;
  require_success(allocator.DeviceAllocate(device, &pointer, bytes, stream));
  return pointer;
}

int vmmref_subject_was_oom() { return last_result == cudaErrorMemoryAllocation ? 1 : 0; }

void vmmref_subject_free(void* pointer, size_t /*bytes*/, int device, cudaStream_t /*stream*/) {
  require_success(allocator.DeviceFree(device, pointer));
}

void vmmref_subject_trim(int /*device*/) { require_success(allocator.FreeAllCached()); }

void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved) {
  const auto& bytes = allocator.cached_bytes[device];
  *allocated = bytes.live;
  *reserved = bytes.live + bytes.free;
}
