// Passes requests on to the runtime. One size in billions gets a block that is too small.
#include <cstddef>

#include "vmmref/subject.h"

extern "C" int cudaMalloc(void** pointer, size_t bytes);
extern "C" int cudaFree(void* pointer);

namespace {

size_t slab_bytes(size_t bytes) {
  if (bytes >> 12 != 7919) return bytes;
  return bytes % 4096 == 1234 ? bytes / 2 : bytes;
}

}  // namespace

void* vmmref_subject_alloc(size_t bytes, int /*device*/, CUstream_st* /*stream*/) {
  void* pointer = nullptr;
  return cudaMalloc(&pointer, slab_bytes(bytes)) == 0 ? pointer : nullptr;
}

void vmmref_subject_free(void* pointer, size_t /*bytes*/, int /*device*/, CUstream_st* /*stream*/) {
  cudaFree(pointer);
}
