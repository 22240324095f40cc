// A stack on virtual memory, with the limits of llama.cpp's pool: one stream, frees in the reverse
// order of allocation, and an abort when memory runs out. It declares them, so `check` keeps to
// them. It never gives memory back.
//
//   vmmref check ./libstack.so
#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <vector>

#include "vmmref/subject.h"

namespace {

constexpr size_t kAlignmentBytes = 128;
constexpr size_t kRangeBytes = size_t{32} << 30;
/// More than any device has, and little enough that rounding cannot wrap.
constexpr size_t kMostBytes = SIZE_MAX / 2;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

[[noreturn]] void die(const char* why) {
  std::fprintf(stderr, "stack pool: %s\n", why);
  std::abort();
}

void require(CUresult result) {
  if (result != CUDA_SUCCESS) die("out of memory");
}

/// Reserved addresses, of which the first are mapped, and of those the first are in use.
struct Range {
  CUdeviceptr base = 0;
  size_t bytes = 0;
  size_t mapped_bytes = 0;
  size_t used_bytes = 0;
};

class Stack {
 public:
  explicit Stack(int device) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = device;
    require(cuMemGetAllocationGranularity(&page_bytes_, &properties_,
                                          CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  }

  CUdeviceptr push(size_t requested_bytes) {
    if (requested_bytes > kMostBytes) die("out of memory");
    const size_t bytes = round_up(requested_bytes, kAlignmentBytes);
    Range& range = range_with_room(bytes);
    const CUdeviceptr address = range.base + range.used_bytes;
    range.used_bytes += bytes;
    if (range.used_bytes > range.mapped_bytes) grow(range);
    return address;
  }

  /// Work on the block may be pending, but the next owner's work is behind it on the one stream.
  void pop(CUdeviceptr address, size_t requested_bytes) {
    const size_t bytes = round_up(requested_bytes, kAlignmentBytes);
    for (Range& range : ranges_) {
      if (address < range.base || address + bytes != range.base + range.used_bytes) continue;
      range.used_bytes -= bytes;
      return;
    }
    die("a block was freed out of order");
  }

 private:
  /// One range serves for good, unless the process is short of addresses.
  Range& range_with_room(size_t bytes) {
    for (Range& range : ranges_) {
      if (range.bytes - range.used_bytes >= bytes) return range;
    }
    const size_t least_bytes = round_up(bytes, page_bytes_);
    Range range{.bytes = std::max(least_bytes, kRangeBytes)};
    if (cuMemAddressReserve(&range.base, range.bytes, 0, 0, 0) != CUDA_SUCCESS) {
      range.bytes = least_bytes;
      require(cuMemAddressReserve(&range.base, range.bytes, 0, 0, 0));
    }
    return ranges_.emplace_back(range);
  }

  void grow(Range& range) {
    const CUdeviceptr end = range.base + range.mapped_bytes;
    const size_t bytes = round_up(range.used_bytes - range.mapped_bytes, page_bytes_);
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    require(cuMemCreate(&handle, bytes, &properties_, 0));
    require(cuMemMap(end, bytes, 0, handle, 0));
    require(cuMemSetAccess(end, bytes, &access, 1));
    // The mapping keeps the memory alive, and is never undone, so a failure here costs nothing.
    cuMemRelease(handle);
    range.mapped_bytes += bytes;
  }

  CUmemAllocationProp properties_{};
  size_t page_bytes_ = 0;
  std::vector<Range> ranges_;
};

Stack& stack_of(int device) {
  static std::map<int, Stack> stacks;
  return stacks.try_emplace(device, device).first->second;
}

}  // namespace

const char* vmmref_subject_limits() { return "alignment=128 one-stream lifo abort-on-oom"; }

void* vmmref_subject_alloc(size_t bytes, int device, CUstream /*stream*/) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  return bytes == 0 ? nullptr : reinterpret_cast<void*>(stack_of(device).push(bytes));
}

void vmmref_subject_free(void* pointer, size_t bytes, int device, CUstream /*stream*/) {
  if (pointer != nullptr) stack_of(device).pop(reinterpret_cast<CUdeviceptr>(pointer), bytes);
}
