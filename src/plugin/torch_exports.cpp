// The functions that python/vmmref/torch_allocator.py wires up. Those that PyTorch calls report
// failure by throwing.
#include <mutex>

#include "allocator/pages.h"
#include "plugin/process.h"
#include "plugin/torch_symbols.h"

namespace vmmref::plugin {
namespace {

/// The device, the request, the most that the process may have, and what the device has free.
using OomObserver = std::function<void(std::int64_t, size_t, size_t, size_t)>;

/// Set once, before the first request. Never destroyed, since an observer holds Python objects.
struct Torch {
  bool (*is_profiling)() = nullptr;
  void (*profile_use)(void*, std::int64_t, size_t, size_t, TorchDevice) = nullptr;
  void (*profile_oom)(std::int64_t, size_t, size_t, TorchDevice) = nullptr;
  TorchStream (*current_stream)(std::int8_t) = nullptr;
  void (*record_stream)(void*, const void*, TorchStream) = nullptr;
  std::mutex mutex;
  std::vector<OomObserver> observers;
};
Torch& torch = *new Torch;

/// PyTorch tells a plug-in only a stream's handle, which for each device's default stream is null.
thread_local std::optional<TorchStream> recorded_stream;

TorchDevice torch_device(int device) { return {.index = static_cast<std::int8_t>(device)}; }
Bytes reserved_on(int device) { return process().allocator.stats(device).reserved_bytes.current; }

void profile(void* pointer, Bytes bytes, int sign, Bytes allocated_bytes, int device) {
  if (torch.is_profiling == nullptr || !torch.is_profiling()) return;
  const auto size = static_cast<std::int64_t>(round_up(bytes, process().settings.alignment_bytes));
  torch.profile_use(pointer, sign * size, allocated_bytes, reserved_on(device),
                    torch_device(device));
}

struct Room {
  Bytes allowed_bytes = 0, free_bytes = 0;
};

Room room_on(int device) {
  Process& own = process();
  DeviceInfo info;
  Room room;
  if (own.driver.open(device, info) != Result::success) return room;
  cuda::ignore(own.driver.free_bytes(device, room.free_bytes));
  room.allowed_bytes = static_cast<Bytes>(own.settings.per_process_memory_fraction *
                                          static_cast<double>(info.total_bytes));
  if (own.settings.limit_bytes != 0)
    room.allowed_bytes = std::min(room.allowed_bytes, own.settings.limit_bytes);
  return room;
}

void announce_oom(Bytes bytes, int device) {
  Tally& tally = process().tallies[device];
  tally.note_oom();
  if (torch.is_profiling != nullptr && torch.is_profiling())
    torch.profile_oom(static_cast<std::int64_t>(bytes), tally.figures().allocated.current,
                      reserved_on(device), torch_device(device));
  std::unique_lock lock(torch.mutex);
  const std::vector<OomObserver> observers = torch.observers;
  lock.unlock();
  const Room room = room_on(device);
  for (const OomObserver& observer : observers)
    observer(device, bytes, room.allowed_bytes, room.free_bytes);
}

/// cuDNN asks this for the largest workspace that it may try.
void cache_info(void* /*self*/, std::int8_t device, size_t* largest) {
  const Bytes allocated = process().allocator.stats(device).allocated_bytes.current;
  const Room room = room_on(device);
  const Bytes most = std::min(room.allowed_bytes, reserved_on(device) + room.free_bytes);
  *largest = most - std::min(most, allocated);
}

void attach_observer(void* /*self*/, OomObserver observer) {
  const std::lock_guard lock(torch.mutex);
  torch.observers.push_back(std::move(observer));
}

void record_with_device(void* self, const void* data, TorchStream stream) {
  recorded_stream = stream;
  torch.record_stream(self, data, stream);
}

template <class Function>
bool bind(Function*& function, void* address) {
  function = reinterpret_cast<Function*>(address);
  return address != nullptr;
}

void distrust_if_external(TorchStream named, Stream stream) {
  if (static_cast<std::uintptr_t>(named.id) == static_cast<std::uintptr_t>(stream))
    process().driver.distrust(stream);
}

}  // namespace

extern "C" {

void* vmmref_torch_alloc(size_t bytes, int device, CUstream_st* handle) {
  const Stream stream = to_stream(handle);
  if (stream != Stream::legacy && torch.current_stream != nullptr)
    distrust_if_external(torch.current_stream(torch_device(device).index), stream);
  const Expected<Address> address = allocate(bytes, device, stream);
  if (address.status().report() != nullptr) announce_oom(bytes, device);
  void* pointer = to_pointer(address, device);
  if (pointer != nullptr) profile(pointer, bytes, 1, process().tallies[device].add(bytes), device);
  return pointer;
}

void vmmref_torch_free(void* pointer, size_t bytes, int device, CUstream_st* stream) {
  if (pointer == nullptr) return;
  vmmref_subject_free(pointer, bytes, device, stream);
  profile(pointer, bytes, -1, process().tallies[device].remove(to_address(pointer), bytes), device);
}

void vmmref_torch_record_stream(void* pointer, CUstream_st* handle) {
  const std::optional<TorchStream> named = std::exchange(recorded_stream, {});
  if (pointer == nullptr) return;
  Process& own = process();
  Stream stream = to_stream(handle);
  const Address address = to_address(pointer);
  if (named) {
    const int device = static_cast<std::uint8_t>(named->device.index);
    const int owner = own.driver.device_at(address);
    if (owner < 0) return;
    const bool is_pooled = own.on(owner).is_pooled(address);
    if (own.driver.is_capturing(device, stream)) {
      if (owner != device)
        throw std::invalid_argument(
            "vmmref does not support record_stream with another device's stream while that is "
            "captured");
      // Its work goes into a graph, whose pool holds on to what is freed meanwhile.
      if (!is_pooled) return;
    }
    distrust_if_external(*named, stream);
    if (owner != device) stream = own.driver.name_abroad(device, stream);
    // Before a pool gives its chunks back, it waits only for its own device.
    if (owner != device && is_pooled) require(own.allocator.record_stream(address, stream, owner));
  }
  if (const auto device = record_stream(address, stream))
    own.tallies[*device].note_other_stream(address);
}

void vmmref_torch_empty_cache() {
  if (process_with(0) == nullptr) return;
  for (DeviceMemory& memory : process().devices) require(memory.trim());
}

void vmmref_torch_set_memory_fraction(double /*fraction*/, int /*device*/) {
  throw std::invalid_argument(
      "vmmref: the limit is fixed at the start; call "
      "use_allocator(\"per_process_memory_fraction:0.5\") instead");
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): PyTorch fixes the signature.
void vmmref_torch_begin_capture(int device, PoolId pool, std::function<bool(CUstream_st*)> filter) {
  require(process().on(device).begin_capture(pool, [filter](Stream stream) {
    return filter(reinterpret_cast<CUstream_st*>(stream));  // NOLINT(performance-no-int-to-ptr)
  }));
}

void vmmref_torch_end_capture(int device, PoolId pool) { process().on(device).end_capture(pool); }

void vmmref_torch_release_pool(int device, PoolId pool) { process().on(device).release_pool(pool); }

// Python calls the rest directly, so they do not throw.

/// Null stands for VMMREF_ALLOC_CONF. Gives null, or what is wrong.
const char* vmmref_torch_configure(const char* config) {
  thread_local std::string refusal;
  const Status status = configure(config);
  refusal = status.message();
  return status.ok() ? nullptr : refusal.c_str();
}

/// Comes once, before the first request. Gives the features that this PyTorch must do without.
const char* vmmref_torch_connect() {
  static std::string missing;
  const auto need = [](const char* feature, bool is_found) {
    if (!is_found) missing += (missing.empty() ? "" : ", ") + std::string(feature);
  };
  const auto c10 = [](const char* name) { return torch_symbol("libc10_cuda.so", name); };
  const auto replace = [](const char* name, auto* ours) {
    return replace_method(name, reinterpret_cast<void*>(ours));
  };
  need("the profiler's memory events",
       bind(torch.profile_use, c10("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE")) &&
           bind(torch.profile_oom, c10("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE")) &&
           bind(torch.is_profiling, c10("_ZN3c1022memoryProfilingEnabledEv")));
  need("streams that C++ code destroys",
       bind(torch.current_stream, c10("_ZN3c104cuda20getCurrentCUDAStreamEa")));
  need("record_stream with another device's stream",
       bind(torch.record_stream,
            replace("12recordStreamERKN3c107DataPtrENS3_4cuda10CUDAStreamE", record_with_device)));
  need("cudnn.benchmark", replace("9cacheInfoEaPm", cache_info) != nullptr);
  need("OOM observers",
       replace("25attachOutOfMemoryObserverESt8functionIFvlmmmEE", attach_observer) != nullptr);
  return missing.c_str();
}

void vmmref_torch_abandon_captures() {
  if (process_with(0) == nullptr) return;
  for (DeviceMemory& memory : process().devices) memory.abandon_captures();
}

void vmmref_torch_distrust_stream(CUstream_st* stream) try {
  process().driver.distrust(to_stream(stream));
} catch (const std::runtime_error&) {  // There is no GPU, as the first request will say.
}

/// Fills in thirteen figures, in the order of _GAUGES and _COUNTERS in torch_allocator.py.
void vmmref_torch_figures(int device, std::uint64_t* out) {
  Process* own = process_with(device);
  const Stats stats = own != nullptr ? own->allocator.stats(device) : Stats{};
  const Tally::Figures tensors = own != nullptr ? own->tallies[device].figures() : Tally::Figures{};
  for (const Gauge& gauge :
       {tensors.requested, tensors.allocated, tensors.active, stats.reserved_bytes}) {
    *out++ = gauge.current;
    *out++ = gauge.peak;
  }
  for (const std::uint64_t count :
       {stats.growths, stats.remaps, stats.remapped_bytes, stats.retries, tensors.ooms})
    *out++ = count;
}

void vmmref_torch_reset_peaks(int device) {
  vmmref_subject_reset_peaks(device);
  if (Process* own = process_with(device)) own->tallies[device].reset_peaks();
}

}  // extern "C"
}  // namespace vmmref::plugin
