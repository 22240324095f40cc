// A caching allocator on cudaMalloc. Requests are rounded up to a size class, and a freed block
// waits in a cache for the next request of its class, from any stream. Events order the two.
//
//   vmmref check ./libcaching.so
#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "vmmref/subject.h"

namespace {

constexpr int kDefaultPool = 0;
constexpr size_t kSmallestClassBytes = 512;
/// More than any device has, and little enough that rounding cannot wrap.
constexpr size_t kMostBytes = SIZE_MAX / 2;

/// There are four classes for each power of two.
size_t size_class(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 1);
  return std::max((bytes + step - 1) / step * step, kSmallestClassBytes);
}

/// A failed call also sets the thread's last error, where the application would find it.
bool succeeded(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
  return error == cudaSuccess;
}

/// Marks the end of one stream's work on a freed block.
struct Fence {
  cudaStream_t stream;
  cudaEvent_t event;
};

struct Block {
  char* pointer = nullptr;
  size_t bytes = 0;
  int pool = kDefaultPool;
  /// While it is live: the streams that use it.
  std::set<cudaStream_t> streams{};
  /// While it is cached. If a fence could not be recorded, the block is only good for cudaFree.
  std::vector<Fence> fences{};
  bool reusable = true;
};

/// The blocks of one device.
class Cache {
 public:
  void* allocate(int pool, size_t requested_bytes, cudaStream_t stream) {
    if (requested_bytes == 0 || requested_bytes > kMostBytes) return nullptr;
    if (pool != kDefaultPool) open_pools_.insert(pool);
    Block block{.bytes = size_class(requested_bytes), .pool = pool};
    if (!reuse(block, stream) && !create(block)) {
      trim(pool);
      if (!create(block)) return nullptr;
    }
    block.streams = {stream};
    allocated_bytes_ += block.bytes;
    live_[block.pointer] = block;
    return block.pointer;
  }

  void free(char* pointer) {
    auto node = live_.extract(pointer);
    if (node.empty()) return;
    Block& block = node.mapped();
    for (cudaStream_t stream : block.streams) block.reusable &= add_fence(block, stream);
    allocated_bytes_ -= block.bytes;
    cached_.emplace(block.bytes, block);
  }

  /// The pointer may lie anywhere in a block. Does nothing if that is another device's.
  void record_stream(char* pointer, cudaStream_t stream) {
    const auto after = live_.upper_bound(pointer);
    if (after == live_.begin()) return;
    Block& block = std::prev(after)->second;
    if (pointer < block.pointer + block.bytes) block.streams.insert(stream);
  }

  /// A private pool keeps its cache until it is released, unless it is the one that needs room.
  void trim(int needy_pool = kDefaultPool) {
    for (auto it = cached_.begin(); it != cached_.end();) {
      const int pool = it->second.pool;
      const bool gone = (pool == needy_pool || !open_pools_.contains(pool)) && destroy(it->second);
      it = gone ? cached_.erase(it) : std::next(it);
    }
  }

  void release_pool(int pool) { open_pools_.erase(pool); }
  size_t allocated_bytes() const { return allocated_bytes_; }
  size_t reserved_bytes() const { return reserved_bytes_; }

 private:
  bool reuse(Block& block, cudaStream_t stream) {
    for (auto [it, end] = cached_.equal_range(block.bytes); it != end; ++it) {
      Block& cached = it->second;
      if (cached.pool != block.pool || !cached.reusable || !wait_for(cached, stream)) continue;
      block.pointer = cached.pointer;
      drop_fences(cached);
      cached_.erase(it);
      return true;
    }
    return false;
  }

  bool create(Block& block) {
    void* pointer = nullptr;
    if (!succeeded(cudaMalloc(&pointer, block.bytes))) return false;
    block.pointer = static_cast<char*>(pointer);
    reserved_bytes_ += block.bytes;
    return true;
  }

  /// cudaFree waits for the block's device. If it fails, the block stays for the next trim.
  bool destroy(Block& block) {
    if (!succeeded(cudaFree(block.pointer))) return false;
    reserved_bytes_ -= block.bytes;
    drop_fences(block);
    return true;
  }

  bool add_fence(Block& block, cudaStream_t stream) {
    if (spare_events_.empty()) {
      cudaEvent_t event = nullptr;
      if (!succeeded(cudaEventCreateWithFlags(&event, cudaEventDisableTiming))) return false;
      spare_events_.push_back(event);
    }
    if (!succeeded(cudaEventRecord(spare_events_.back(), stream))) return false;
    block.fences.push_back({stream, spare_events_.back()});
    spare_events_.pop_back();
    return true;
  }

  /// Puts the stream's later work behind all work on the block. The host does not wait.
  static bool wait_for(const Block& block, cudaStream_t stream) {
    return std::all_of(block.fences.begin(), block.fences.end(), [&](const Fence& fence) {
      return fence.stream == stream || succeeded(cudaStreamWaitEvent(stream, fence.event, 0));
    });
  }

  void drop_fences(Block& block) {
    for (const Fence& fence : block.fences) spare_events_.push_back(fence.event);
    block.fences.clear();
  }

  std::map<char*, Block> live_;
  /// By size class.
  std::multimap<size_t, Block> cached_;
  std::set<int> open_pools_;
  std::vector<cudaEvent_t> spare_events_;
  size_t allocated_bytes_ = 0;
  size_t reserved_bytes_ = 0;
};

std::map<int, Cache> caches;

}  // namespace

void* vmmref_subject_alloc(size_t bytes, int device, cudaStream_t stream) {
  return caches[device].allocate(kDefaultPool, bytes, stream);
}

void vmmref_subject_free(void* pointer, size_t /*bytes*/, int device, cudaStream_t /*stream*/) {
  caches[device].free(static_cast<char*>(pointer));
}

void vmmref_subject_record_stream(void* pointer, cudaStream_t stream) {
  for (auto& [device, cache] : caches) cache.record_stream(static_cast<char*>(pointer), stream);
}

void vmmref_subject_trim(int device) { caches[device].trim(); }

void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved) {
  *allocated = caches[device].allocated_bytes();
  *reserved = caches[device].reserved_bytes();
}

void* vmmref_subject_pool_alloc(int pool, size_t bytes, int device, cudaStream_t stream) {
  return caches[device].allocate(pool, bytes, stream);
}

void vmmref_subject_pool_release(int pool, int device) { caches[device].release_pool(pool); }
