#include "plugin/device_memory.h"

#include <algorithm>
#include <mutex>

#include "allocator/pages.h"

namespace vmmref::plugin {

Expected<Address> DeviceMemory::allocate(Bytes bytes, Stream stream) {
  const Request request{bytes, stream, device_};
  std::shared_lock shared(mutex_);
  Expected<Address> address = allocator_.allocate(request);
  if (address.ok() || !can_relieve(address.status())) return address;
  shared.unlock();
  {
    const std::lock_guard lock(mutex_);
    if (Status status = trim_now(); !status.ok()) return status;
  }
  shared.lock();
  return allocator_.allocate(request);
}

Expected<Address> DeviceMemory::allocate_captured(Bytes bytes, Stream stream) {
  const std::lock_guard lock(mutex_);
  const auto capture = std::find_if(captures_.rbegin(), captures_.rend(),
                                    [&](const Capture& each) { return each.claims(stream); });
  if (capture != captures_.rend())
    return take(pools_[capture->pool], bytes, stream, Stream::legacy);
  return Status(Status::Code::invalid_argument,
                "cannot allocate on a stream whose graph capture PyTorch did not begin, as the "
                "graph's lifetime is unknown; use torch.cuda.graph, or allocate beforehand");
}

Expected<Address> DeviceMemory::allocate_in(PoolId pool, Bytes bytes, Stream stream) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = pools_.try_emplace(pool);
  if (is_new) entry->second.users = 1;
  Expected<Address> address = take(entry->second, bytes, stream, stream);
  if (address.status().report() == nullptr || !captures_.empty()) return address;
  if (Status status = wait_for_device(); !status.ok()) return status;
  give_back_idle(entry->second);
  return take(entry->second, bytes, stream, stream);
}

Expected<Address> DeviceMemory::take(Pool& pool, Bytes bytes, Stream stream, Stream chunk_stream) {
  if (bytes == 0) return Address{0};
  const Bytes size = round_up(bytes, alignment_);
  if (const std::optional<Address> address = pool.memory.take(size, stream)) return *address;
  Expected<Address> chunk = allocator_.allocate({bytes, chunk_stream, device_});
  if (can_relieve(chunk.status())) {
    if (Status status = trim_now(); !status.ok()) return status;
    chunk = allocator_.allocate({bytes, chunk_stream, device_});
  }
  if (chunk.ok()) pool.memory.add(chunk.value(), size, stream);
  return chunk;
}

const DeviceMemory::Pool* DeviceMemory::holder_of(Address address) const {
  for (const auto& [id, pool] : pools_) {
    if (pool.memory.holds(address)) return &pool;
  }
  return nullptr;
}

Status DeviceMemory::free(Address address) {
  if (address == 0) return {};
  {
    const std::shared_lock shared(mutex_);
    if (captures_.empty() && holder_of(address) == nullptr) {
      return allocator_.free(address, device_);
    }
  }
  const std::lock_guard lock(mutex_);
  const Pool* holder = holder_of(address);
  const auto is_holders = [&](const Capture& capture) { return &pools_[capture.pool] == holder; };
  if (captures_.empty() || std::any_of(captures_.begin(), captures_.end(), is_holders))
    return free_now(address);
  const auto block = std::make_shared<const Address>(address);
  for (const Capture& capture : captures_) {
    auto& withheld = pools_[capture.pool].withheld;
    if (withheld.empty() || withheld.back() != block) withheld.push_back(block);
  }
  return {};
}

Status DeviceMemory::free_now(Address address) {
  for (auto& [id, pool] : pools_) {
    if (!pool.memory.holds(address)) continue;
    pool.memory.free(address);
    return {};
  }
  return allocator_.free(address, device_);
}

bool DeviceMemory::record_stream(Address address, Stream stream) {
  {
    const std::shared_lock shared(mutex_);
    if (holder_of(address) == nullptr) {
      return allocator_.record_stream(address, stream, device_).ok();
    }
  }
  const std::lock_guard lock(mutex_);
  for (auto& [id, pool] : pools_) {
    if (pool.memory.holds(address)) pool.memory.record_stream(address, stream);
  }
  return true;
}

bool DeviceMemory::is_pooled(Address address) {
  const std::shared_lock shared(mutex_);
  return holder_of(address) != nullptr;
}

bool DeviceMemory::can_collect() const {
  return captures_.empty() && std::any_of(pools_.begin(), pools_.end(),
                                          [](const auto& each) { return each.second.users == 0; });
}

/// A trim gives released pools back, and lets an empty allocator reserve its addresses anew.
bool DeviceMemory::can_relieve(const Status& failure) const {
  return failure.code() == Status::Code::out_of_addresses ||
         (failure.code() == Status::Code::out_of_memory && can_collect());
}

Status DeviceMemory::wait_for_device() {
  if (Status status = allocator_.open(device_); !status.ok()) return status;
  const Result result = driver_.synchronize_device(device_);
  if (result == Result::success) return {};
  return {is_sticky(result) ? Status::Code::device_lost : Status::Code::driver_error,
          "waiting for device " + std::to_string(device_) + " gave " + name_of(result)};
}

void DeviceMemory::give_back_idle(Pool& pool) {
  for (const Address chunk : pool.memory.remove_idle_chunks())
    (void)allocator_.free(chunk, device_);
}

Status DeviceMemory::collect() {
  if (!can_collect()) return {};
  // A graph is replayed on any stream, and we are not told.
  if (Status status = wait_for_device(); !status.ok()) return status;
  for (auto& [id, pool] : pools_) {
    if (pool.users != 0) continue;
    for (const auto& block : std::exchange(pool.withheld, {})) {
      if (block.use_count() == 1) (void)free_now(*block);
    }
  }
  for (auto& [id, pool] : pools_) {
    if (pool.users == 0) give_back_idle(pool);
  }
  std::erase_if(pools_, [](const auto& each) {
    return each.second.users == 0 && each.second.memory.empty();
  });
  return {};
}

Status DeviceMemory::trim() {
  const std::lock_guard lock(mutex_);
  return trim_now();
}

Status DeviceMemory::trim_now() {
  if (!captures_.empty()) return {};
  const Status collected = collect();
  return collected.ok() ? allocator_.trim(device_) : collected;
}

FreeBlocks DeviceMemory::free_in_pools() {
  const std::shared_lock shared(mutex_);
  FreeBlocks sum;
  for (const auto& [id, pool] : pools_) pool.memory.count_free(sum);
  return sum;
}

void DeviceMemory::list_live(Address address, Bytes bytes, std::vector<vmmref_block>& blocks) {
  const std::shared_lock shared(mutex_);
  for (const auto& [id, pool] : pools_) {
    if (pool.memory.list_pieces(address, bytes, blocks)) return;
  }
  blocks.push_back({address, bytes, VMMREF_BLOCK_LIVE});
}

Status DeviceMemory::wait_for_frees() {
  // That is all that a dry run of nothing does.
  const PlannedRequest nothing{{.device = device_}};
  return allocator_.fits({&nothing, 1}).status();
}

Status DeviceMemory::begin_capture(PoolId pool, std::function<bool(Stream)> claims) {
  const std::lock_guard lock(mutex_);
  if (captures_.empty()) {
    // For a conditional node PyTorch ends and begins again in mid-capture, which a wait for the
    // device would spoil.
    const bool may_be_under_way = pools_.contains(pool) && pools_[pool].users != 0;
    if (Status status = may_be_under_way ? Status{} : collect(); !status.ok()) return status;
    if (Status status = wait_for_frees(); !status.ok()) return status;
  }
  ++pools_[pool].users;
  captures_.push_back({pool, std::move(claims), std::this_thread::get_id()});
  return {};
}

void DeviceMemory::end_capture(PoolId pool) {
  const std::lock_guard lock(mutex_);
  const auto capture = std::find_if(captures_.begin(), captures_.end(),
                                    [&](const Capture& each) { return each.pool == pool; });
  if (capture != captures_.end()) {
    captures_.erase(capture);
  } else if (const auto entry = pools_.find(pool);
             entry != pools_.end() && entry->second.abandoned != 0) {
    // This PyTorch cleans up after a failed capture, and is about to release the pool itself.
    --entry->second.abandoned;
    ++entry->second.users;
  }
}

void DeviceMemory::abandon_captures() {
  const std::lock_guard lock(mutex_);
  std::erase_if(captures_, [&](const Capture& capture) {
    if (capture.thread != std::this_thread::get_id()) return false;
    --pools_[capture.pool].users;
    ++pools_[capture.pool].abandoned;
    return true;
  });
}

void DeviceMemory::release_pool(PoolId pool) {
  const std::lock_guard lock(mutex_);
  const auto entry = pools_.find(pool);
  if (entry != pools_.end() && entry->second.users > 0) --entry->second.users;
}

}  // namespace vmmref::plugin
