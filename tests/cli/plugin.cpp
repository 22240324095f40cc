// An allocator in PyTorch's pluggable convention, which knows nothing of vmmref. Its variants of
// alloc and free are chosen with --alloc and --free.
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <stdexcept>

extern "C" {

int cudaMalloc(void** pointer, std::size_t bytes);
int cudaFree(void* pointer);
int cudaIpcGetMemHandle(void* handle, void* pointer);

void* plugin_alloc(std::size_t bytes, int /*device*/, void* /*stream*/) {
  void* pointer = nullptr;
  if (cudaMalloc(&pointer, bytes) != 0) throw std::runtime_error("out of \x1b[31mmemory");
  return pointer;
}

void plugin_free(void* pointer, std::size_t /*bytes*/, int /*device*/, void* /*stream*/) {
  cudaFree(pointer);
}

int plugin_init(const char* config) {
  if (std::strcmp(config, "any text, at all") == 0) return 0;
  std::fputs("no such setting\n", stderr);
  return 3;
}

void* alloc_nothing(std::size_t /*bytes*/, int /*device*/, void* /*stream*/) { return nullptr; }

void* alloc_and_share_if_large(std::size_t bytes, int device, void* stream) {
  void* pointer = plugin_alloc(bytes, device, stream);
  char handle[64];
  if (bytes > std::size_t{3} << 20) cudaIpcGetMemHandle(handle, pointer);
  return pointer;
}

void free_twice_if_large(void* pointer, std::size_t bytes, int /*device*/, void* /*stream*/) {
  if (bytes > 4096) cudaFree(pointer);
  cudaFree(pointer);
}

void free_only_if_small(void* pointer, std::size_t bytes, int /*device*/, void* /*stream*/) {
  if (bytes < 4096) cudaFree(pointer);
}
}
