// An allocator in PyTorch's pluggable convention, which knows nothing of vmmref. Its variants of
// alloc and free are chosen with --alloc and --free.
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <stdexcept>

extern "C" {

int cudaMalloc(void** pointer, std::size_t bytes);
int cudaFree(void* pointer);
int cudaMemcpy(void* to, const void* from, std::size_t bytes, int kind);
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

void* alloc_and_seldom_share(std::size_t bytes, int device, void* stream) {
  void* pointer = plugin_alloc(bytes, device, stream);
  char handle[64];
  if (device == 1 && stream != nullptr) cudaIpcGetMemHandle(handle, pointer);
  return pointer;
}

void free_after_sharing(void* pointer, std::size_t /*bytes*/, int /*device*/, void* /*stream*/) {
  char handle[64];
  cudaIpcGetMemHandle(handle, pointer);
}

/// As a compacting allocator that returns device addresses would, once it has moved a block.
void* alloc_and_repeat_a_pointer(std::size_t bytes, int device, void* stream) {
  static void* first = nullptr;
  if (first == nullptr) return first = plugin_alloc(bytes, device, stream);
  cudaMemcpy(plugin_alloc(1, device, stream), first, 1, 3);
  return first;
}

void* same_address(void* pointer) { return pointer; }

void free_twice_if_large(void* pointer, std::size_t bytes, int /*device*/, void* /*stream*/) {
  if (bytes > 4096) cudaFree(pointer);
  cudaFree(pointer);
}

void free_only_if_small(void* pointer, std::size_t bytes, int /*device*/, void* /*stream*/) {
  if (bytes < 4096) cudaFree(pointer);
}
}
