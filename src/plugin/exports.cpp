// The library's C functions: those of a subject, which PyTorch calls too, and vmmref_torch_*, which
// python/vmmref/torch_allocator.py wires up. Those that PyTorch calls report failure by throwing.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "plugin/device_memory.h"
#include "plugin/guest_driver.h"
#include "plugin/torch_error.h"
#include "vmmref/subject.h"
#include "vmmref/text.h"

namespace vmmref::plugin {
namespace {

/// What PyTorch's own allocator gives, and so what extensions may have come to rely on.
constexpr Bytes kTorchAlignmentBytes = 512;

/// Made at the first request, so that a process can fork until then. Never destroyed, as tensors
/// are still freed during and after the static destructors.
struct Process {
  explicit Process(const Config& config) : allocator(driver, config) {
    for (int device = 0; device < driver.device_count(); ++device) {
      devices.emplace_back(allocator, driver, device, config.alignment_bytes);
    }
  }

  DeviceMemory& on(int device) {
    if (static_cast<std::size_t>(device) < devices.size()) return devices[device];
    throw std::out_of_range("vmmref: there is no device " + std::to_string(device));
  }

  GuestDriver driver;
  Allocator allocator;
  std::deque<DeviceMemory> devices;
};

std::mutex starting;
Config settings{.alignment_bytes = kTorchAlignmentBytes};
std::atomic<Process*> started = nullptr;
thread_local std::string last_refusal;

void print_usage() {
  Process& own = *started;
  for (int device = 0; device < own.driver.device_count(); ++device) {
    std::puts(usage_line(device, own.allocator.stats(device), settings.usage_log_mb).c_str());
  }
}

Process& process() {
  if (Process* own = started) return *own;
  const std::lock_guard lock(starting);
  if (started == nullptr) {
    started = new Process(settings);
    if (settings.usage_log) std::atexit(print_usage);
  }
  return *started;
}

Status configure(const char* text) {
  const std::lock_guard lock(starting);
  if (started != nullptr) return {Status::Code::invalid_argument, "it is already in use"};
  if (text == nullptr) text = std::getenv("VMMREF_ALLOC_CONF");
  const Expected<Config> config =
      parse_config(text != nullptr ? text : "", {.alignment_bytes = kTorchAlignmentBytes});
  if (config.ok()) settings = config.value();
  return config.status();
}

void require(const Status& status) {
  if (!status.ok()) throw_failure(status);
}

Stats stats_of(int device) {
  Process* own = started;
  const bool exists = own != nullptr && static_cast<std::size_t>(device) < own->devices.size();
  return exists ? own->allocator.stats(device) : Stats{};
}

Stream to_stream(CUstream_st* stream) {
  constexpr std::uintptr_t kLegacyByName = 1;
  const auto value = reinterpret_cast<std::uintptr_t>(stream);
  return value == kLegacyByName ? Stream::legacy : Stream{value};
}

Address to_address(void* pointer) { return reinterpret_cast<Address>(pointer); }

/// PyTorch does not check for null.
void* to_pointer(const Expected<Address>& address, DeviceMemory& memory) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (address.ok()) return reinterpret_cast<void*>(address.value());
  const Status& status = address.status();
  const Bytes pooled_bytes = memory.free_in_pools().total_bytes;
  if (status.report() == nullptr || pooled_bytes == 0) throw_failure(status);
  throw_failure({status.code(),
                 status.message() + "\nOf what is allocated, " + rounded_size_text(pooled_bytes) +
                     " is free in the private pools of CUDA graphs.",
                 *status.report()});
}

Snapshot snapshot_of(int device) {
  Snapshot snapshot;
  if (Process* own = started) own->allocator.take_snapshot(snapshot, device);
  return snapshot;
}

size_t hand_over(const std::vector<vmmref_block>& all, vmmref_block* out, size_t capacity) {
  std::copy_n(all.begin(), std::min(all.size(), capacity), out);
  return all.size();
}

/// By address, the stream of each pending block in the last list.
thread_local std::map<Address, Stream> pending_streams;

}  // namespace

extern "C" {

void* vmmref_subject_alloc(size_t bytes, int device, CUstream_st* stream) {
  if (bytes == 0) return nullptr;
  Process& own = process();
  DeviceMemory& memory = own.on(device);
  const Stream on = to_stream(stream);
  return to_pointer(own.driver.is_capturing(device, on) ? memory.allocate_captured(bytes, on)
                                                        : memory.allocate(bytes, on),
                    memory);
}

void vmmref_subject_free(void* pointer, size_t /*bytes*/, int device, CUstream_st* /*stream*/) {
  if (pointer == nullptr) return;
  // This runs in destructors, where an exception would end the process.
  const Status status = process().on(device).free(to_address(pointer));
  if (!status.ok()) std::fprintf(stderr, "vmmref: %s\n", status.message().c_str());
}

int vmmref_subject_init(const char* config) {
  const Status status = configure(config);
  if (!status.ok()) std::fprintf(stderr, "vmmref: %s\n", status.message().c_str());
  return status.ok() ? 0 : 1;
}

void vmmref_subject_trim(int device) { require(process().on(device).trim()); }

void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved) {
  const Stats stats = stats_of(device);
  *allocated = stats.allocated_bytes.current;
  *reserved = stats.reserved_bytes.current;
}

/// PyTorch also passes tensors over memory that is not ours, and those are left alone.
void vmmref_subject_record_stream(void* pointer, CUstream_st* stream) {
  if (to_stream(stream) == Stream::per_thread) {
    throw std::invalid_argument("vmmref: the per-thread default stream does not name one stream");
  }
  for (DeviceMemory& memory : process().devices) {
    if (memory.record_stream(to_address(pointer), to_stream(stream))) return;
  }
}

void vmmref_subject_free_space(int device, size_t* total, size_t* largest) {
  // An OOM report comes after this wait, which lets free blocks merge.
  (void)process().on(device).wait_for_frees();
  const Snapshot& snapshot = snapshot_of(device);
  const FreeBlocks pooled = process().on(device).free_in_pools();
  *total = pooled.total_bytes;
  *largest = pooled.largest_bytes;
  if (snapshot.pools.empty()) return;
  for (const Block& block : snapshot.pools.front().blocks) {
    *total += block.is_free() ? block.size : 0;
    *largest = std::max(*largest, block.is_free() ? block.size : 0);
  }
}

void* vmmref_subject_pool_alloc(int pool, size_t bytes, int device, CUstream_st* stream) {
  DeviceMemory& memory = process().on(device);
  return to_pointer(memory.allocate_in({pool, 0}, bytes, to_stream(stream)), memory);
}

void vmmref_subject_pool_release(int pool, int device) {
  process().on(device).release_pool({pool, 0});
}

/// It is not held to best fit, which stops at the edge of a private pool's chunk.
const char* vmmref_subject_claims() { return ""; }

void vmmref_subject_compact(int device) { require(process().allocator.compact(device).status()); }

void vmmref_subject_peaks(int device, size_t* allocated, size_t* reserved) {
  const Stats stats = stats_of(device);
  *allocated = stats.allocated_bytes.peak;
  *reserved = stats.reserved_bytes.peak;
}

void vmmref_subject_reset_peaks(int device) {
  Process* own = started;
  if (own != nullptr && static_cast<std::size_t>(device) < own->devices.size()) {
    own->allocator.reset_peaks(device);
  }
}

size_t vmmref_subject_blocks(int device, vmmref_block* out, size_t capacity) {
  const Snapshot snapshot = snapshot_of(device);
  std::vector<vmmref_block> all;
  pending_streams.clear();
  for (const Snapshot::Pool& pool : snapshot.pools) {
    for (const Block& block : pool.blocks) {
      const Address address = snapshot.base + block.offset;
      if (block.state == Block::State::pending) pending_streams[address] = block.stream;
      if (block.is_live()) {
        process().on(device).list_live(address, block.size, all);
      } else {
        all.push_back(
            {address, block.size, block.is_free() ? VMMREF_BLOCK_FREE : VMMREF_BLOCK_HELD});
      }
    }
  }
  return hand_over(all, out, capacity);
}

size_t vmmref_subject_free_index(int device, vmmref_block* out, size_t capacity) {
  const Snapshot snapshot = snapshot_of(device);
  std::vector<vmmref_block> all;
  for (const Snapshot::Pool& pool : snapshot.pools) {
    for (const Snapshot::IndexEntry& entry : pool.index) {
      if (entry.state != Block::State::held)
        all.push_back({snapshot.base + entry.offset, entry.size, VMMREF_BLOCK_FREE});
    }
  }
  return hand_over(all, out, capacity);
}

uint64_t vmmref_subject_block_group(int /*device*/, uint64_t address) {
  const auto found = pending_streams.find(address);
  return found == pending_streams.end() ? 0 : 1 + static_cast<uint64_t>(found->second);
}

/// Null stands for VMMREF_ALLOC_CONF. Gives null, or what is wrong.
const char* vmmref_torch_configure(const char* config) {
  const Status status = configure(config);
  last_refusal = status.message();
  return status.ok() ? nullptr : last_refusal.c_str();
}

void vmmref_torch_empty_cache() {
  if (started == nullptr) return;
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

void vmmref_torch_abandon_captures() {
  if (started == nullptr) return;
  for (DeviceMemory& memory : process().devices) memory.abandon_captures();
}

void vmmref_torch_distrust_stream(CUstream_st* stream) try {
  process().driver.distrust(to_stream(stream));
} catch (const std::runtime_error&) {  // There is no GPU, as the first request will say.
}

/// Fills in ten figures, in the order of _COUNTERS in torch_allocator.py.
void vmmref_torch_stats(int device, std::uint64_t* figures) {
  const Stats stats = stats_of(device);
  for (const Gauge& gauge : {stats.requested_bytes, stats.allocated_bytes, stats.reserved_bytes}) {
    *figures++ = gauge.current;
    *figures++ = gauge.peak;
  }
  for (const std::uint64_t count :
       {stats.growths, stats.remaps, stats.remapped_bytes, stats.retries}) {
    *figures++ = count;
  }
}

void vmmref_torch_reset_peaks(int device) { vmmref_subject_reset_peaks(device); }

}  // extern "C"

}  // namespace vmmref::plugin
