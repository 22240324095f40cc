// The plug-in as a subject. Failures are thrown, as for PyTorch.
#include <cstdio>

#include "plugin/process.h"

namespace vmmref::plugin {
namespace {

Stats stats_of(int device) {
  Process* own = process_with(device);
  return own != nullptr ? own->allocator.stats(device) : Stats{};
}

Snapshot snapshot_of(int device) {
  Snapshot snapshot;
  if (Process* own = process_with(device)) own->allocator.take_snapshot(snapshot, device);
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
  return to_pointer(allocate(bytes, device, to_stream(stream)), device);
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

void vmmref_subject_record_stream(void* pointer, CUstream_st* stream) {
  record_stream(to_address(pointer), to_stream(stream));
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
  return to_pointer(process().on(device).allocate_in({pool, 0}, bytes, to_stream(stream)), device);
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
  if (Process* own = process_with(device)) own->allocator.reset_peaks(device);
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

}  // extern "C"

}  // namespace vmmref::plugin
