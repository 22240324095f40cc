#include "allocator/device_allocator.h"

#include <algorithm>
#include <sstream>

namespace vmmref {
namespace {

std::string hex(Address address) {
  std::ostringstream text;
  text << "0x" << std::hex << address;
  return text.str();
}

std::optional<Bytes> limit_for(const Config& config, Bytes total_bytes) {
  std::optional<Bytes> limit;
  if (config.per_process_memory_fraction < 1) {
    limit =
        static_cast<Bytes>(config.per_process_memory_fraction * static_cast<double>(total_bytes));
  }
  if (config.limit_bytes != 0) limit = std::min(config.limit_bytes, limit.value_or(~Bytes{0}));
  return limit;
}

}  // namespace

DeviceAllocator::DeviceAllocator(Driver& driver, int device, const Config& config,
                                 const Callbacks& callbacks)
    : callbacks_(callbacks), context_{&driver, device, config} {}

DeviceAllocator::~DeviceAllocator() {
  // If the wait fails, leaking is safer than unmapping under running work.
  if (heap_ && context_.driver->synchronize_device(context_.device) == Result::success) {
    heap_->close();
  }
}

Status DeviceAllocator::invalid(const std::string& what) const {
  return {Status::Code::invalid_argument, what + " on device " + std::to_string(context_.device)};
}

Status DeviceAllocator::check_stream(Stream stream) const {
  if (stream != Stream::per_thread) return {};
  return invalid("the per-thread default stream does not name one stream; create one to use");
}

Status DeviceAllocator::failure(const Outcome& outcome) const {
  const Outcome cause = context_.loss.value_or(outcome);
  const std::string device = "device " + std::to_string(context_.device);
  const std::string what = std::string(name_of(cause.call)) + " gave " + name_of(cause.result);
  if (context_.loss) return {Status::Code::device_lost, device + " is lost: " + what};
  return {Status::Code::driver_error, what + " on " + device};
}

Status DeviceAllocator::prepare() {
  if (!heap_ && !context_.loss) {
    const Result result = context_.driver->open(context_.device, context_.info);
    if (const Outcome outcome = context_.check(Call::open, result); !outcome) {
      return failure(outcome);
    }
    context_.limit_bytes = limit_for(context_.config, context_.info.total_bytes);
    const bool pooled = context_.info.has_vmm && !context_.config.system_path;
    heap_ = pooled ? make_pool_heap(context_) : make_system_heap(context_);
  }
  return context_.loss ? failure({}) : Status{};
}

Status DeviceAllocator::open() {
  const Lock lock(mutex_);
  return prepare();
}

Status DeviceAllocator::allocate(const Request& request, bool movable, Allocation& allocation) {
  if (Status status = check_stream(request.stream); !status.ok()) return status;
  Lock lock(mutex_);
  if (Status status = prepare(); !status.ok() || request.bytes == 0) return status;
  Placed placed = heap_->take_cached(request);
  if (placed.block == nullptr) {
    if (Status status = allocate_slowly(lock, request, placed); !status.ok()) return status;
  }

  placed.block->requested_bytes = request.bytes;
  if (movable) {
    placed.block->handle = ++last_handle_;
    spare_handles_.insert(handles_, handles_.end(), last_handle_)->second = placed.address;
  }
  context_.stats.requested_bytes.add(request.bytes);
  context_.stats.allocated_bytes.add(placed.block->size);
  allocation = {placed.address, placed.block->handle};
  tell(Did::allocate, request.stream, allocation, request.bytes);
  return {};
}

Status DeviceAllocator::free(const Allocation& allocation) {
  const Lock lock(mutex_);
  Address address = allocation.address;
  if (allocation.handle != 0) {
    const auto entry = handles_.find(allocation.handle);
    if (entry == handles_.end())
      return invalid("handle " + std::to_string(allocation.handle) + " is not live");
    address = entry->second;
    spare_handles_.erase(handles_, entry);
  }
  if (address == 0) return {};
  const Placed placed = heap_ ? heap_->find(address) : Placed{};
  if (placed.address != address) return invalid("no live block starts at " + hex(address));
  if (placed.block->handle != allocation.handle) {
    return invalid("the block at " + hex(address) + " is movable; free it by its handle");
  }

  context_.stats.requested_bytes.current -= placed.block->requested_bytes;
  context_.stats.allocated_bytes.current -= placed.block->size;
  heap_->free(placed);
  tell(Did::free, Stream::legacy, {address, allocation.handle});
  wake_waiters();
  return {};
}

Expected<Address> DeviceAllocator::pin(std::uint64_t handle, int pins) {
  if (handle == 0) return Address{0};
  const Lock lock(mutex_);
  const auto entry = handles_.find(handle);
  if (entry == handles_.end()) return invalid("handle " + std::to_string(handle) + " is not live");
  Block& block = *heap_->find(entry->second).block;
  if (pins > 0) ++block.pins;
  if (pins < 0) {
    if (block.pins == 0) return invalid("handle " + std::to_string(handle) + " is not pinned");
    --block.pins;
    wake_waiters();
  }
  if (pins != 0) tell(pins > 0 ? Did::pin : Did::unpin, Stream::legacy, {entry->second, handle});
  return entry->second;
}

Status DeviceAllocator::record_stream(Address address, Stream stream) {
  if (Status status = check_stream(stream); !status.ok() || address == 0) return status;
  const Lock lock(mutex_);
  const auto [start, block] = heap_ ? heap_->find(address) : Placed{};
  if (block == nullptr) return invalid("no live block holds " + hex(address));
  std::vector<Stream>& others = block->other_streams;
  if (stream != block->stream && std::find(others.begin(), others.end(), stream) == others.end()) {
    others.push_back(stream);
    tell(Did::record_stream, stream, {start, block->handle});
  }
  return {};
}

void DeviceAllocator::wake_waiters() {
  ++openings_;
  changed_.notify_all();
}

void DeviceAllocator::publish(const std::vector<Move>& moves) {
  if (moves.empty()) return;
  ++context_.stats.compactions;
  for (const Move& move : moves) {
    handles_.at(move.handle.id) = move.to;
    context_.stats.moved_bytes += move.bytes;
  }
  wake_waiters();
  if (callbacks_.on_moves) callbacks_.on_moves(moves);
}

Stats DeviceAllocator::stats() {
  const Lock lock(mutex_);
  return context_.stats;
}

void DeviceAllocator::reset_peaks() {
  const Lock lock(mutex_);
  Stats& stats = context_.stats;
  for (Gauge* gauge : {&stats.requested_bytes, &stats.allocated_bytes, &stats.reserved_bytes}) {
    gauge->peak = gauge->current;
  }
  tell(Did::reset_peaks);
}

void DeviceAllocator::describe(Snapshot& snapshot) const {
  if (heap_) {
    heap_->describe(snapshot);
  } else {
    snapshot = {};
  }
  snapshot.opened = heap_ != nullptr;
  snapshot.lost = context_.loss.has_value();
  snapshot.handles.clear();
  for (const auto& [handle, address] : handles_) snapshot.handles.push_back({handle, address});
  snapshot.stats = context_.stats;
}

void DeviceAllocator::take_snapshot(Snapshot& snapshot) {
  const Lock lock(mutex_);
  describe(snapshot);
  tell(Did::take_snapshot);
}

}  // namespace vmmref
