// An allocator for many threads. A request that finds the device full waits up to ten seconds for
// another thread to free something. Each thread has its own pool scopes.
//
//   vmmref check ./libthreaded.so
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "vmmref/subject.h"

namespace {

constexpr int kDefaultPool = 0;
constexpr size_t kUnitBytes = 512;
constexpr std::chrono::seconds kPatience{10};

struct Gauge {
  size_t now = 0;
  size_t peak = 0;
};

/// It has a lock of its own, so that a reader never waits for the driver. That lock comes second.
struct Figures {
  void add(Gauge& gauge, size_t bytes) {
    const std::lock_guard lock(mutex);
    gauge.now += bytes;
    gauge.peak = std::max(gauge.peak, gauge.now);
  }

  void subtract(Gauge& gauge, size_t bytes) {
    const std::lock_guard lock(mutex);
    gauge.now -= bytes;
  }

  std::mutex mutex;
  Gauge allocated;
  Gauge reserved;
};

/// The blocks of one device.
class Cache {
 public:
  void* allocate(int pool, size_t bytes) {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    std::unique_lock lock(mutex_);
    for (bool is_late = false;;) {
      if (void* pointer = attempt({pool, bytes})) return pointer;
      if (is_late) return nullptr;
      // The lock has been held since the attempt, so no free lies between the two.
      const std::uint64_t seen = frees_;
      is_late = !freed_.wait_until(lock, deadline, [&] { return frees_ != seen; });
    }
  }

  void free(void* pointer) {
    const std::lock_guard lock(mutex_);
    const Kind kind = live_.extract(pointer).mapped();
    cached_.emplace(kind, pointer);
    figures.subtract(figures.allocated, kind.second);
    ++frees_;
    freed_.notify_all();
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    drop_cache();
  }

  Figures figures;

 private:
  /// A pool and a size.
  using Kind = std::pair<int, size_t>;

  void* attempt(Kind kind) {
    void* pointer = nullptr;
    if (const auto cached = cached_.extract(kind)) pointer = cached.mapped();
    if (pointer == nullptr) pointer = create(kind.second);
    if (pointer == nullptr && drop_cache()) pointer = create(kind.second);
    if (pointer == nullptr) return nullptr;
    live_[pointer] = kind;
    figures.add(figures.allocated, kind.second);
    return pointer;
  }

  void* create(size_t bytes) {
    void* pointer = nullptr;
    if (cudaMalloc(&pointer, bytes) != cudaSuccess) return cudaGetLastError(), nullptr;
    figures.add(figures.reserved, bytes);
    return pointer;
  }

  /// Whether that has made room.
  bool drop_cache() {
    const auto give_back = [&](const auto& block) {
      if (cudaFree(block.second) != cudaSuccess) return cudaGetLastError(), false;
      figures.subtract(figures.reserved, block.first.second);
      return true;
    };
    return std::erase_if(cached_, give_back) != 0;
  }

  std::mutex mutex_;
  std::condition_variable freed_;
  std::uint64_t frees_ = 0;
  std::map<void*, Kind> live_;
  std::multimap<Kind, void*> cached_;
};

std::array<Cache, 16> caches;
/// By device, with the innermost last.
thread_local std::map<int, std::vector<int>> scopes;

}  // namespace

const char* vmmref_subject_limits() { return "one-stream"; }
const char* vmmref_subject_claims() { return "threads"; }

void* vmmref_subject_alloc(size_t bytes, int device, cudaStream_t /*stream*/) {
  if (bytes == 0 || bytes > SIZE_MAX / 2) return nullptr;
  const int pool = scopes[device].empty() ? kDefaultPool : scopes[device].back();
  return caches.at(device).allocate(pool, (bytes + kUnitBytes - 1) / kUnitBytes * kUnitBytes);
}

void vmmref_subject_free(void* pointer, size_t /*bytes*/, int device, cudaStream_t /*stream*/) {
  caches.at(device).free(pointer);
}

void vmmref_subject_trim(int device) { caches.at(device).trim(); }

void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved) {
  Figures& figures = caches.at(device).figures;
  const std::lock_guard lock(figures.mutex);
  *allocated = figures.allocated.now;
  *reserved = figures.reserved.now;
}

void vmmref_subject_peaks(int device, size_t* allocated, size_t* reserved) {
  Figures& figures = caches.at(device).figures;
  const std::lock_guard lock(figures.mutex);
  *allocated = figures.allocated.peak;
  *reserved = figures.reserved.peak;
}

void vmmref_subject_pool_begin(int pool, int device) { scopes[device].push_back(pool); }
void vmmref_subject_pool_end(int /*pool*/, int device) { scopes[device].pop_back(); }
/// Its cache goes at the next trim, as any other does.
void vmmref_subject_pool_release(int /*pool*/, int /*device*/) {}
