// The allocator of docs/check.md. It has a fault: it never gives its cache back.
#include <cuda_runtime_api.h>

#include <map>

static std::multimap<size_t, void*> cache;

extern "C" void* vmmref_subject_alloc(size_t bytes, int /*device*/, cudaStream_t /*stream*/) {
  if (auto cached = cache.extract(bytes)) return cached.mapped();
  void* pointer = nullptr;
  return cudaMalloc(&pointer, bytes) == cudaSuccess ? pointer : nullptr;
}

extern "C" void vmmref_subject_free(void* pointer, size_t bytes, int /*device*/,
                                    cudaStream_t /*stream*/) {
  cache.emplace(bytes, pointer);
}
