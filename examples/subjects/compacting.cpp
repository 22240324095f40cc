// A best-fit allocator on virtual memory, after Paddle's: one range of addresses for each device,
// which grows at its tail, and whose blocks move down when the device is full. It uses no events.
// A freed block is reused only after a wait for the whole device.
// It shows `check` its blocks, its index and its peaks.
//
//   vmmref check ./libcompacting.so
#include <cuda.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "vmmref/subject.h"

namespace {

constexpr size_t kAlignmentBytes = 256;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
bool ok(CUresult result) { return result == CUDA_SUCCESS; }

/// Growable memory: `bytes()` from `base()` on are mapped and accessible.
class Range {
 public:
  explicit Range(int device) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = device;
  }

  CUdeviceptr base() const { return base_; }
  size_t bytes() const { return bytes_; }
  size_t held_bytes() const { return bytes_ + (loose_ ? loose_->bytes : 0); }
  size_t peak_bytes() const { return peak_bytes_; }
  void reset_peak() { peak_bytes_ = held_bytes(); }

  /// Reserves as many addresses as the device has memory. Returns how many, or 0.
  size_t open() {
    if (base_ != 0) return limit_bytes_;
    size_t total_bytes = 0;
    if (!ok(cuDeviceTotalMem(&total_bytes, properties_.location.id)) ||
        !ok(cuMemGetAllocationGranularity(&page_bytes_, &properties_,
                                          CU_MEM_ALLOC_GRANULARITY_MINIMUM))) {
      return 0;
    }
    limit_bytes_ = round_up(total_bytes, page_bytes_);
    CUdeviceptr base = 0;
    if (!ok(cuMemAddressReserve(&base, limit_bytes_, 0, 0, 0))) return 0;
    base_ = base;
    return limit_bytes_;
  }

  bool grow_to(size_t end) {
    if (end <= bytes_) return true;
    if (end > limit_bytes_ || !give_back_loose()) return false;
    Chunk chunk{.bytes = round_up(end - bytes_, page_bytes_)};
    if (!ok(cuMemCreate(&chunk.handle, chunk.bytes, &properties_, 0))) return false;
    // It counts even if the chunk has to go back.
    peak_bytes_ = std::max(peak_bytes_, bytes_ + chunk.bytes);
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    chunk.mapped = ok(cuMemMap(base_ + bytes_, chunk.bytes, 0, chunk.handle, 0));
    if (!chunk.mapped || !ok(cuMemSetAccess(base_ + bytes_, chunk.bytes, &access, 1))) {
      loose_ = chunk;
      give_back_loose();
      return false;
    }
    chunks_.push_back(chunk);
    bytes_ += chunk.bytes;
    return true;
  }

  /// Gives back the chunks that lie wholly beyond `end`, and with the last one the addresses.
  void shrink_to(size_t end) {
    while (give_back_loose() && !chunks_.empty() && bytes_ - chunks_.back().bytes >= end) {
      loose_ = chunks_.back();
      bytes_ -= chunks_.back().bytes;
      chunks_.pop_back();
    }
    if (held_bytes() == 0 && base_ != 0 && ok(cuMemAddressFree(base_, limit_bytes_))) base_ = 0;
  }

 private:
  struct Chunk {
    size_t bytes = 0;
    CUmemGenericAllocationHandle handle = 0;
    bool mapped = false;
  };

  /// Giving back can fail too. The chunk then stays on the books, and the next call carries on.
  bool give_back_loose() {
    if (!loose_) return true;
    if (loose_->mapped && !ok(cuMemUnmap(base_ + bytes_, loose_->bytes))) return false;
    loose_->mapped = false;
    if (!ok(cuMemRelease(loose_->handle))) return false;
    loose_.reset();
    return true;
  }

  CUmemAllocationProp properties_{};
  CUdeviceptr base_ = 0;
  size_t page_bytes_ = 0;
  size_t limit_bytes_ = 0;
  size_t bytes_ = 0;
  size_t peak_bytes_ = 0;
  std::vector<Chunk> chunks_;
  /// Lies just beyond the others, and is on its way back to the driver.
  std::optional<Chunk> loose_;
};

class Pool;

/// What the application holds, like Paddle's Allocation. An address would not do: once a block has
/// moved, a new one can get its old address.
struct Allocation {
  Pool* pool;
  size_t offset;
};

/// Free blocks as (bytes, offset), so that the first that is large enough fits best.
using Index = std::set<std::pair<size_t, size_t>>;

bool fits(const Index& index, size_t bytes) { return index.lower_bound({bytes, 0}) != index.end(); }

class Pool {
 public:
  explicit Pool(int device) : range_(device) {}

  Allocation* allocate(size_t requested_bytes) {
    if (requested_bytes == 0 || !ok(cuCtxGetCurrent(&context_))) return nullptr;
    // Before rounding, which could wrap.
    if (requested_bytes > range_.open()) return nullptr;
    const size_t bytes = round_up(requested_bytes, kAlignmentBytes);
    if (!fits(index_, bytes)) reap();
    if (!fits(index_, bytes) && !grow(bytes)) {
      compact();
      index_ = find_gaps();
      if (!fits(index_, bytes) && !grow(bytes)) return nullptr;
    }
    return take(bytes);
  }

  void free(const Allocation* allocation) {
    Block& block = blocks_.at(allocation->offset);
    block.owner = nullptr;
    allocated_bytes_ -= block.bytes;
    delete allocation;
  }

  /// Another device's context may be current.
  void trim() {
    if (context_ == nullptr || !ok(cuCtxPushCurrent(context_))) return;
    reap();
    range_.shrink_to(tail());
    index_ = find_gaps();
    CUcontext popped = nullptr;
    cuCtxPopCurrent(&popped);
  }

  void compact_on_demand() {
    reap();
    compact();
    index_ = find_gaps();
  }

  /// By address. The free blocks are the gaps between the others.
  std::vector<vmmref_block> list() const {
    std::vector<vmmref_block> all = entries_of(find_gaps());
    for (const auto& [offset, block] : blocks_) {
      const int state = block.owner != nullptr ? VMMREF_BLOCK_LIVE : VMMREF_BLOCK_HELD;
      all.push_back({range_.base() + offset, block.bytes, state});
    }
    std::ranges::sort(all, {}, &vmmref_block::address);
    return all;
  }

  std::vector<vmmref_block> entries_of(const Index& index) const {
    std::vector<vmmref_block> entries;
    entries.reserve(index.size());
    for (const auto& [bytes, offset] : index) entries.push_back({range_.base() + offset, bytes, 0});
    return entries;
  }

  void reset_peaks() {
    peak_allocated_bytes_ = allocated_bytes_;
    range_.reset_peak();
  }

  CUdeviceptr address(const Allocation& allocation) const {
    return range_.base() + allocation.offset;
  }
  const Index& index() const { return index_; }
  size_t allocated_bytes() const { return allocated_bytes_; }
  size_t reserved_bytes() const { return range_.held_bytes(); }
  size_t peak_allocated_bytes() const { return peak_allocated_bytes_; }
  size_t peak_reserved_bytes() const { return range_.peak_bytes(); }

 private:
  struct Block {
    size_t bytes;
    /// Null once it is freed. Work on it may be pending until the next wait.
    Allocation* owner;
  };

  /// Where the last block ends.
  size_t tail() const {
    return blocks_.empty() ? 0 : blocks_.rbegin()->first + blocks_.rbegin()->second.bytes;
  }

  Index find_gaps() const {
    Index gaps;
    size_t end = 0;
    for (const auto& [offset, block] : blocks_) {
      if (offset > end) gaps.emplace(offset - end, end);
      end = offset + block.bytes;
    }
    if (range_.bytes() > end) gaps.emplace(range_.bytes() - end, end);
    return gaps;
  }

  Allocation* take(size_t bytes) {
    const auto [gap_bytes, offset] = index_.extract(index_.lower_bound({bytes, 0})).value();
    if (gap_bytes > bytes) index_.emplace(gap_bytes - bytes, offset + bytes);
    allocated_bytes_ += bytes;
    peak_allocated_bytes_ = std::max(peak_allocated_bytes_, allocated_bytes_);
    blocks_[offset] = {bytes, new Allocation{this, offset}};
    return blocks_[offset].owner;
  }

  void reap() {
    const auto is_freed = [](const auto& entry) { return entry.second.owner == nullptr; };
    if (std::none_of(blocks_.begin(), blocks_.end(), is_freed) || !ok(cuCtxSynchronize())) return;
    std::erase_if(blocks_, is_freed);
    index_ = find_gaps();
  }

  bool grow(size_t bytes) {
    if (!range_.grow_to(tail() + bytes)) return false;
    index_ = find_gaps();
    return true;
  }

  /// Moves each block to the lowest gap that holds all of it. A copy then never overlaps its
  /// source, so a block is whole at its old place if the copy fails. Leaves the index stale.
  void compact() {
    // The copies go to the legacy stream, which does not wait for non-blocking streams.
    if (!ok(cuCtxSynchronize())) return;
    for (const auto& [from, block] : std::map(blocks_)) {
      size_t to = from;
      for (const auto& [gap_bytes, offset] : find_gaps()) {
        if (gap_bytes >= block.bytes) to = std::min(to, offset);
      }
      if (to != from && block.owner != nullptr && !move(block, from, to)) return;
    }
  }

  bool move(const Block& block, size_t from, size_t to) {
    const CUdeviceptr base = range_.base();
    if (!ok(cuMemcpyDtoDAsync(base + to, base + from, block.bytes, nullptr))) return false;
    // Until the copy is known to have finished, its target counts as a freed block.
    blocks_[to] = {block.bytes, nullptr};
    if (!ok(cuCtxSynchronize())) return false;
    blocks_.erase(from);
    blocks_[to] = block;
    block.owner->offset = to;
    return true;
  }

  Range range_;
  CUcontext context_ = nullptr;
  /// By offset. This is the truth, and `index_` a copy of the gaps between these.
  std::map<size_t, Block> blocks_;
  Index index_;
  size_t allocated_bytes_ = 0;
  size_t peak_allocated_bytes_ = 0;
};

Pool& pool_of(int device) {
  static std::map<int, Pool> pools;
  return pools.try_emplace(device, device).first->second;
}

size_t hand_over(const std::vector<vmmref_block>& all, vmmref_block* out, size_t capacity) {
  std::copy_n(all.begin(), std::min(all.size(), capacity), out);
  return all.size();
}

}  // namespace

const char* vmmref_subject_claims() { return "best-fit"; }

void* vmmref_subject_alloc(size_t bytes, int device, CUstream /*stream*/) {
  return pool_of(device).allocate(bytes);
}

void vmmref_subject_free(void* pointer, size_t /*bytes*/, int device, CUstream /*stream*/) {
  if (pointer != nullptr) pool_of(device).free(static_cast<Allocation*>(pointer));
}

void* vmmref_subject_address(void* pointer) {
  const auto& allocation = *static_cast<Allocation*>(pointer);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  return reinterpret_cast<void*>(allocation.pool->address(allocation));
}

/// Nothing to note: each reuse and each move follows a wait for all streams.
void vmmref_subject_record_stream(void* /*pointer*/, CUstream /*stream*/) {}

void vmmref_subject_trim(int device) { pool_of(device).trim(); }

void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved) {
  *allocated = pool_of(device).allocated_bytes();
  *reserved = pool_of(device).reserved_bytes();
}

void vmmref_subject_compact(int device) { pool_of(device).compact_on_demand(); }

void vmmref_subject_peaks(int device, size_t* allocated, size_t* reserved) {
  *allocated = pool_of(device).peak_allocated_bytes();
  *reserved = pool_of(device).peak_reserved_bytes();
}

void vmmref_subject_reset_peaks(int device) { pool_of(device).reset_peaks(); }

size_t vmmref_subject_blocks(int device, vmmref_block* out, size_t capacity) {
  return hand_over(pool_of(device).list(), out, capacity);
}

size_t vmmref_subject_free_index(int device, vmmref_block* out, size_t capacity) {
  const Pool& pool = pool_of(device);
  return hand_over(pool.entries_of(pool.index()), out, capacity);
}

/// Any free block serves any stream.
uint64_t vmmref_subject_block_group(int /*device*/, uint64_t /*address*/) { return 0; }

/// Reads the index, as an OOM report would.
void vmmref_subject_free_space(int device, size_t* total, size_t* largest) {
  *total = *largest = 0;
  for (const auto& [bytes, offset] : pool_of(device).index()) {
    *total += bytes;
    *largest = std::max(*largest, bytes);
  }
}
