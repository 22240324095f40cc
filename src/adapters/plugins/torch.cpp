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

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>

#include "vmmref/subject.h"

namespace c10::cuda::_internal {
// Exported for libtorch_cuda, which is not loaded here. No header declares it.
void setHasPrimaryContext(bool (*query)(DeviceIndex));
}  // namespace c10::cuda::_internal

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

/// Whether the last call ended in an error that says that memory ran out.
thread_local bool ran_out = false;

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

/// torch.cuda.memory._set_allocator_settings.
int vmmref_subject_configure(const char* settings) {
  briefly([&] { caching::setAllocatorSettings(settings); });
  return 0;
}

const char* vmmref_subject_settings() {
  // Only a check of expandable segments switches them, so that the others stay about their mode.
  static const std::string settings =
      std::string(
          "max_split_size_mb:24 garbage_collection_threshold:0.5 roundup_power2_divisions:4 "
          "roundup_power2_divisions:[8:2,>:4] release_lock_on_cudamalloc:True") +
      (caching::CUDAAllocatorConfig::expandable_segments()
           ? " expandable_segments:True expandable_segments:False"
           : "");
  return settings.c_str();
}

/// What a copy between two devices does first.
void vmmref_subject_enable_peer(int device, int peer) {
  briefly([&] { caching::enablePeerAccess(index_of(device), index_of(peer)); });
}

// Before 2.8 a MemPool was found through a context that libc10_cuda kept for itself.
#if VMMREF_TORCH_VERSION >= 208

namespace {

/// The pool and device of each torch.cuda.MemPool that exists.
std::set<std::pair<int, int>> live_pools;

c10::cuda::MempoolId_t id_of(int pool) { return {0, pool}; }

void create_pool(int pool, int device) {
  if (live_pools.emplace(pool, device).second)
    caching::createOrIncrefPool(index_of(device), id_of(pool));
}

struct Graph {
  c10::cuda::MempoolId_t pool;
  bool has_failed = false;
};
std::map<int, Graph> graphs;

/// Entering `with torch.cuda.graph(graph, stream=captured):`, but for its trim.
void begin_capture(int graph, c10::cuda::MempoolId_t pool, int device, cudaStream_t captured) {
  graphs[graph] = {pool};
  c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromExternal(captured, index_of(device)));
  briefly([&] {
    caching::beginAllocateToPool(index_of(device), pool, [graph](cudaStream_t stream) {
      cudaStreamCaptureStatus status{};
      C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
      return status == cudaStreamCaptureStatusActive && graph == graphs.rbegin()->first;
    });
  });
}

/// Up to 2.11, CUDAGraph.capture_end throws the driver's error before it tells the allocator, and
/// the graph's destructor then leaves the pool alone.
bool is_abandoned(int graph) { return VMMREF_TORCH_VERSION <= 211 && graphs.at(graph).has_failed; }

std::multimap<void*, std::shared_ptr<void>> imports;

/// An expandable segment is imported by taking the exporter's descriptors, which a sandbox may
/// forbid.
bool may_take_descriptors() {
  const long self = syscall(SYS_pidfd_open, getpid(), 0);
  const long copy = syscall(SYS_pidfd_getfd, self, self, 0);
  for (const long descriptor : {self, copy}) close(static_cast<int>(descriptor));
  return copy >= 0;
}

}  // namespace

/// Entering and leaving `with torch.cuda.use_mem_pool(pool):`.
void vmmref_subject_pool_begin(int pool, int device) {
  briefly([&] {
    create_pool(pool, device);
    // As _cuda_beginAllocateCurrentThreadToPool does.
    caching::beginAllocateToPool(index_of(device), id_of(pool),
                                 [own = std::this_thread::get_id()](cudaStream_t) {
                                   return std::this_thread::get_id() == own;
                                 });
  });
}

void vmmref_subject_pool_end(int pool, int device) {
  caching::endAllocateToPool(index_of(device), id_of(pool));
  caching::releasePool(index_of(device), id_of(pool));
}

/// That scope around one allocation.
void* vmmref_subject_pool_alloc(int pool, size_t bytes, int device, cudaStream_t stream) {
  vmmref_subject_pool_begin(pool, device);
  void* pointer = nullptr;
  try {
    pointer = vmmref_subject_alloc(bytes, device, stream);
  } catch (...) {
    vmmref_subject_pool_end(pool, device);
    throw;
  }
  vmmref_subject_pool_end(pool, device);
  return pointer;
}

#if VMMREF_TORCH_VERSION >= 211
/// MemPool(use_on_oom=True).
void vmmref_subject_pool_lend(int pool, int device) {
  create_pool(pool, device);
  caching::setUseOnOOM(index_of(device), id_of(pool), true);
}
#endif

/// `del pool`.
void vmmref_subject_pool_release(int pool, int device) {
  if (live_pools.erase({pool, device}) == 0) return;
  briefly([&] {
#if VMMREF_TORCH_VERSION >= 211
    caching::setUseOnOOM(index_of(device), id_of(pool), false);
#endif
    caching::releasePool(index_of(device), id_of(pool));
    caching::emptyCache(id_of(pool));
  });
}

void vmmref_subject_capture_begin(int graph, int device, cudaStream_t stream) {
  begin_capture(graph, {graph, 0}, device, stream);
}

void vmmref_subject_capture_shared(int graph, int earlier, int device, cudaStream_t stream) {
  begin_capture(graph, graphs.at(earlier).pool, device, stream);
}

void vmmref_subject_capture_failed(int graph, int /*device*/) {
  graphs.at(graph).has_failed = true;
}

void vmmref_subject_capture_end(int graph, int device) {
  c10::cuda::setCurrentCUDAStream(c10::cuda::getDefaultCUDAStream(index_of(device)));
  if (is_abandoned(graph)) return;
  briefly([&] { caching::endAllocateToPool(index_of(device), graphs.at(graph).pool); });
}

/// `del graph`.
void vmmref_subject_graph_release(int graph, int device) {
  if (is_abandoned(graph)) return;
  briefly([&] { caching::releasePool(index_of(device), graphs.at(graph).pool); });
}

/// What torch.multiprocessing does to send a tensor, to receive it, and when that one is deleted.
size_t vmmref_subject_share_export(void* pointer, size_t /*bytes*/, int /*device*/, void* handle,
                                   size_t capacity) {
  if (!may_take_descriptors()) return 0;
  const caching::ShareableHandle shared = briefly([&] { return caching::shareIpcHandle(pointer); });
  const std::string text = std::to_string(shared.offset) + " " + shared.handle;
  text.copy(static_cast<char*>(handle), capacity);
  return text.size();
}

void* vmmref_subject_share_import(const void* handle, size_t handle_bytes, size_t /*bytes*/,
                                  int /*device*/) {
  const std::string text(static_cast<const char*>(handle), handle_bytes);
  const auto base = briefly([&] { return caching::getIpcDevPtr(text.substr(text.find(' ') + 1)); });
  return imports.emplace(static_cast<char*>(base.get()) + std::stoll(text), base)->first;
}

void vmmref_subject_share_close(void* imported, size_t /*bytes*/, int /*device*/) {
  briefly([&] { imports.erase(imports.find(imported)); });
}

#endif
