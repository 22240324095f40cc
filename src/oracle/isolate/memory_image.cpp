#include "oracle/isolate/memory_image.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

namespace vmmref {
namespace {

/// To copy more takes longer than a fork.
constexpr std::size_t kMostImageBytes = 12 << 20;
/// A run that needs more than this makes the heap grow, and is the process's last.
constexpr int kSpareHeapBytes = 30 << 20;

std::vector<std::span<char>> writable_regions() {
  std::vector<std::span<char>> regions;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    void* begin = nullptr;
    void* end = nullptr;
    std::array<char, 5> flags{};
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote it.
    if (std::sscanf(line.c_str(), "%p-%p %4s", &begin, &end, flags.data()) != 3) return {};
    const bool is_stack = begin <= __builtin_frame_address(0) && __builtin_frame_address(0) < end;
    if (flags[1] == 'w' && flags[3] == 'p' && !is_stack)
      regions.emplace_back(static_cast<char*>(begin), static_cast<char*>(end));
  }
  return regions;
}

/// Gives malloc enough room at the top of its heap that it need not ask the kernel. None of that
/// room holds anything yet, so it is not part of the image.
void pad_heap() {
  mallopt(M_MMAP_THRESHOLD, kSpareHeapBytes + 1024);
  mallopt(M_TRIM_THRESHOLD, 4 * kSpareHeapBytes);
  // A thread would get a heap of its own.
  mallopt(M_ARENA_MAX, 1);
  void* volatile spare = std::malloc(kSpareHeapBytes);
  std::free(spare);
}

/// The stack's mapping grows as it is used, which must not pass for a new one.
[[gnu::noinline]] void pad_stack() {
  std::array<volatile char, 512 << 10> room;
  room[0] = 0;
}

}  // namespace

bool MemoryImage::take() {
  namespace fs = std::filesystem;
  std::error_code error;
  if (std::distance(fs::directory_iterator("/proc/self/task", error), {}) != 1) return false;
  // The environment's table starts on the stack. A new variable moves it to the heap.
  setenv("VMMREF_IMAGE", "", 1);
  unsetenv("VMMREF_IMAGE");
  // What is free at the top of the heap need not be copied, and the list must not make it grow.
  malloc_trim(64 << 10);
  regions_ = writable_regions();
  std::size_t bytes = 0;
  for (const std::span<char> region : regions_) bytes += region.size();
  statm_ = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (bytes == 0 || bytes > kMostImageBytes || statm_ < 0) return false;
  const char* const heap_end = static_cast<char*>(sbrk(0));
  const auto holds_heap_end = [&](std::span<char> region) {
    return region.data() < heap_end && heap_end <= region.data() + region.size();
  };
  void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED || std::ranges::none_of(regions_, holds_heap_end)) return false;
  pad_heap();
  pad_stack();
  char* next = copy_ = static_cast<char*>(copy);
  for (const std::span<char> region : regions_) next = std::ranges::copy(region, next).out;
  outline_ = outline();
  return true;
}

void MemoryImage::restore() const {
  const char* next = copy_;
  for (const std::span<char> region : regions_) {
    std::memcpy(region.data(), next, region.size());
    next += region.size();
  }
}

/// The size of the address space, which a thread's stack changes too; the first free descriptor;
/// and whether there is a child.
MemoryImage::Outline MemoryImage::outline() const {
  std::array<char, 32> text{};
  const bool was_read = pread(statm_, text.data(), text.size() - 1, 0) > 0;
  const int descriptor = dup(statm_);
  close(descriptor);
  siginfo_t child{};
  return {was_read ? std::strtol(text.data(), nullptr, 10) : -1, descriptor,
          waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT)};
}

}  // namespace vmmref
