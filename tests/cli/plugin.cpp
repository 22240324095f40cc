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
int cudaMemRangeGetAttribute(void* value, std::size_t size, int which, void* pointer,
                             std::size_t bytes);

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

void* alloc_and_seldom_ask(std::size_t bytes, int device, void* stream) {
  void* pointer = plugin_alloc(bytes, device, stream);
  int value = 0;
  if (device == 1 && stream != nullptr)
    cudaMemRangeGetAttribute(&value, sizeof value, 1, pointer, bytes);
  return pointer;
}

void free_after_asking(void* pointer, std::size_t bytes, int /*device*/, void* /*stream*/) {
  int value = 0;
  cudaMemRangeGetAttribute(&value, sizeof value, 1, pointer, bytes);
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
