// PyTorch's CUDA caching allocator as a subject. Every function makes the calls that its Python
// counterpart makes. VMMREF_TORCH_VERSION is 211 for PyTorch 2.11.
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/Logging.h>
#if __has_include(<c10/util/ApproximateClock.h>)
#include <c10/util/ApproximateClock.h>
#endif
#if VMMREF_TORCH_VERSION >= 211
#include <c10/cuda/PeerToPeerAccess.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>

#include "vmmref/subject.h"

namespace c10::cuda::_internal {
// Exported for libtorch_cuda, which is not loaded here. No header declares it.
void setHasPrimaryContext(bool (*query)(DeviceIndex));
}  // namespace c10::cuda::_internal

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

/// Whether the last call ended in an error that says that memory ran out.
bool ran_out = false;

/// Keeps only the first line of PyTorch's errors. Advice about device-side assertions follows it,
/// which reads as if one had failed.
template <typename Call>
auto briefly(Call call) {
  ran_out = false;
  try {
    return call();
  } catch (const c10::Error& error) {
    const std::string line = error.msg().substr(0, error.msg().find('\n'));
    // What the driver or the runtime refuses outside the allocator's own retries is a plain error.
    ran_out = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
              line.find("out of memory") != std::string::npos;
    throw std::runtime_error(line);
  }
}

/// PyTorch reads the variable when a setting is first asked for.
void configure(const std::string& config) {
  if (config.find("cudaMallocAsync") != std::string::npos) {
    throw std::runtime_error(
        "backend:cudaMallocAsync cannot be checked: it leaves the pool to the driver, which is "
        "the mock here");
  }
  setenv("PYTORCH_CUDA_ALLOC_CONF", config.c_str(), 1);
#if VMMREF_TORCH_VERSION < 208
  // These releases have read it already.
  caching::setAllocatorSettings(config);
#endif
  caching::CUDAAllocatorConfig::release_lock_on_cudamalloc();
  // NOLINTNEXTLINE(clang-diagnostic-deprecated-declarations): its successor is too recent.
  if (caching::CUDAAllocatorConfig::last_allocator_settings() != config) {
    throw std::runtime_error("this release fixes its settings when it is loaded");
  }
}

c10::DeviceIndex index_of(int device) { return static_cast<c10::DeviceIndex>(device); }

/// Where each live block starts. It is kept only once somebody has asked, so that a benchmark of
/// allocating and freeing times PyTorch alone.
std::optional<std::set<void*>> storages;

void* new_storage(size_t bytes, cudaStream_t stream) {
  void* base = caching::raw_alloc_with_stream(bytes, stream);
  if (storages && base != nullptr) storages->insert(base);
  return base;
}

std::set<void*> live_blocks() {
  std::set<void*> starts;
  for (const caching::SegmentInfo& segment : caching::snapshot().segments) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch lists addresses as numbers.
    auto* start = reinterpret_cast<char*>(segment.address);
    for (const caching::BlockInfo& block : segment.blocks) {
      if (block.allocated) starts.insert(start);
      start += block.size;
    }
  }
  return starts;
}

/// A view of a tensor, wherever it starts, hands the allocator the base of its storage.
void* storage_of(void* pointer) {
  if (!storages) storages = live_blocks();
  const auto after = storages->upper_bound(pointer);
  return after == storages->begin() ? pointer : *std::prev(after);
}

/// Where each segment of the last list starts, and its group.
std::map<uint64_t, uint64_t> segment_groups;

/// A free block serves only requests of its own stream, pool and size class.
uint64_t group_of(const caching::SegmentInfo& segment) {
  static std::map<std::tuple<void*, c10::cuda::MempoolId_t, bool>, uint64_t> groups;
  const auto key = std::make_tuple(segment.stream, segment.owner_private_pool_id, segment.is_large);
  return groups.try_emplace(key, groups.size()).first->second;
}

}  // namespace

// Each snapshot first calibrates a clock for the times in its history, which takes as long as sixty
// allocations. No history is kept here, so this definition takes the place of libc10's.
#if __has_include(<c10/util/ApproximateClock.h>)
std::function<c10::time_t(c10::approx_time_t)>
c10::ApproximateClockToUnixTimeConverter::makeConverter() {
  return [](approx_time_t time) { return static_cast<time_t>(time); };
}
#endif

int vmmref_subject_init(const char* config) {
  try {
    briefly([&] {
      // Nobody reads the stack in its errors, and it takes a tenth of a search's time.
      c10::SetStackTraceFetcher(std::function<std::string()>([] { return std::string(); }));
      configure(config);
      c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
      const c10::DeviceIndex device_count = c10::cuda::device_count_ensure_non_zero();
      caching::init(device_count);
#if VMMREF_TORCH_VERSION >= 211
      c10::cuda::detail::init_p2p_access_cache(device_count);
#endif
    });
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "PyTorch: %s\n", error.what());
    return 1;
  }
}

void* vmmref_subject_alloc(size_t bytes, int /*device*/, cudaStream_t stream) {
  return briefly([&] { return new_storage(bytes, stream); });
}

int vmmref_subject_was_oom() { return ran_out ? 1 : 0; }

void vmmref_subject_free(void* pointer, size_t /*bytes*/, int /*device*/, cudaStream_t /*stream*/) {
  if (storages) storages->erase(pointer);
  briefly([&] { caching::raw_delete(pointer); });
}

void vmmref_subject_trim(int /*device*/) {
  briefly([] { caching::emptyCache(); });
}

void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved) {
  const auto stats = briefly([&] { return caching::getDeviceStats(index_of(device)); });
  // The first entry is the sum over the small and the large pool.
  *allocated = static_cast<size_t>(stats.allocated_bytes[0].current);
  *reserved = static_cast<size_t>(stats.reserved_bytes[0].current);
}

/// An expandable segment creates pages until the driver refuses one, and then releases them again.
/// torch.cuda.max_memory_reserved() never sees those.
const char* vmmref_subject_limits() { return "peak-omits-rollbacks"; }

void vmmref_subject_peaks(int device, size_t* allocated, size_t* reserved) {
  const auto stats = briefly([&] { return caching::getDeviceStats(index_of(device)); });
  *allocated = static_cast<size_t>(stats.allocated_bytes[0].peak);
  *reserved = static_cast<size_t>(stats.reserved_bytes[0].peak);
}

void vmmref_subject_reset_peaks(int device) {
  briefly([&] { caching::resetPeakStats(index_of(device)); });
}

/// torch.cuda.memory_snapshot(). Its segments are only the sums of their blocks, so it is left to
/// the driver to say where they end.
size_t vmmref_subject_blocks(int device, vmmref_block* out, size_t capacity) {
  auto segments = briefly([] { return caching::snapshot().segments; });
  std::sort(segments.begin(), segments.end(),
            [](const auto& a, const auto& b) { return a.address < b.address; });
  segment_groups.clear();
  size_t count = 0;
  for (const caching::SegmentInfo& segment : segments) {
    if (segment.device != device) continue;
    auto address = static_cast<uint64_t>(segment.address);
    segment_groups[address] = group_of(segment);
    for (const caching::BlockInfo& block : segment.blocks) {
      const int idle = block.active ? VMMREF_BLOCK_HELD : VMMREF_BLOCK_FREE;
      const auto bytes = static_cast<uint64_t>(block.size);
      if (count < capacity)
        out[count] = {address, bytes, block.allocated ? VMMREF_BLOCK_LIVE : idle};
      ++count;
      address += bytes;
    }
  }
  return count;
}

uint64_t vmmref_subject_block_group(int /*device*/, uint64_t address) {
  return std::prev(segment_groups.upper_bound(address))->second;
}

void vmmref_subject_record_stream(void* pointer, cudaStream_t stream) {
  briefly([&] {
    const c10::DeviceIndex device = c10::cuda::current_device();
    void* base = storage_of(pointer);
    // As a tensor holds it: PyTorch ignores a pointer with any other deleter. It is only borrowed.
    const auto borrowed = std::unique_ptr<c10::DataPtr, void (*)(c10::DataPtr*)>(
        new c10::DataPtr(base, base, caching::get()->raw_deleter(), {c10::kCUDA, device}),
        [](c10::DataPtr* data) {
          data->release_context();
          delete data;
        });
    caching::recordStream(*borrowed, c10::cuda::getStreamFromExternal(stream, device));
  });
}

// Before 2.8 a MemPool was found through a context that libc10_cuda kept for itself.
#if VMMREF_TORCH_VERSION >= 208

namespace {

/// The pool and device of each torch.cuda.MemPool that exists.
std::set<std::pair<int, int>> live_pools;

c10::cuda::MempoolId_t id_of(int pool) { return {0, pool}; }

}  // namespace

/// `with torch.cuda.use_mem_pool(pool):` around one allocation.
void* vmmref_subject_pool_alloc(int pool, size_t bytes, int device, cudaStream_t stream) {
  return briefly([&] {
    if (live_pools.emplace(pool, device).second) {
      caching::createOrIncrefPool(index_of(device), id_of(pool));
    }
    caching::beginAllocateToPool(index_of(device), id_of(pool), [](cudaStream_t) { return true; });
    const auto leave = [&] {
      caching::endAllocateToPool(index_of(device), id_of(pool));
      caching::releasePool(index_of(device), id_of(pool));
    };
    void* pointer = nullptr;
    try {
      pointer = new_storage(bytes, stream);
    } catch (...) {
      leave();
      throw;
    }
    leave();
    return pointer;
  });
}

/// `del pool`. Its destructor also withdraws use_on_oom, which is never set here.
void vmmref_subject_pool_release(int pool, int device) {
  if (live_pools.erase({pool, device}) == 0) return;
  briefly([&] {
    caching::releasePool(index_of(device), id_of(pool));
    caching::emptyCache(id_of(pool));
  });
}

#endif
