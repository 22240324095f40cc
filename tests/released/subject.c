// It never gives its cache back, and aborts on a request for 0 bytes.
#include <stdlib.h>

int cudaMalloc(void** pointer, size_t bytes);

static void* cached;
static size_t cached_bytes;

void* vmmref_subject_alloc(size_t bytes, int device, void* stream) {
  void* pointer = NULL;
  if (bytes == 0) abort();
  if (cached == NULL || cached_bytes != bytes) return cudaMalloc(&pointer, bytes) == 0 ? pointer : NULL;
  pointer = cached;
  cached = NULL;
  return pointer;
}

void vmmref_subject_free(void* pointer, size_t bytes, int device, void* stream) {
  cached = pointer;
  cached_bytes = bytes;
}
