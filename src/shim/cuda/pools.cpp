// The stream-ordered allocator. A pool caches nothing: what it has reserved is what is in use.
#include <algorithm>
#include <span>

#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

Result allocate_from(World& world, Pool pool, Bytes bytes, const Queue& queue, Address& address) {
  PoolState& state = world.state_of(pool);
  world.require_no_gpu("cuMemAllocAsync");
  world.require_no_capture(queue, "cuMemAllocAsync");
  address = 0;
  if (bytes == 0) return Result::success;
  if (state.max_bytes != 0 && bytes > state.max_bytes - state.held_bytes)
    return Result::out_of_memory;
  const Result result =
      world.mock.allocate_async(queue.device, queue.stream, state.device, bytes, address);
  if (result != Result::success) return result;
  world.blocks[address] = {bytes, Context::none, pool};
  state.held_bytes += bytes;
  state.used_bytes += bytes;
  state.used_high_bytes = std::max(state.used_high_bytes, state.used_bytes);
  state.reserved_high_bytes = std::max(state.reserved_high_bytes, state.held_bytes);
  return result;
}

/// Null unless the attribute is one of the three switches, which are of type int.
int* reuse_switch(PoolState& state, PoolAttribute attribute) {
  const auto index = static_cast<std::size_t>(attribute) - 1;
  return index < state.reuse.size() ? &state.reuse.at(index) : nullptr;
}

Bytes& pool_counter(PoolState& state, PoolAttribute attribute) {
  switch (attribute) {
    case PoolAttribute::release_threshold:
      return state.release_threshold_bytes;
    case PoolAttribute::reserved:
      return state.held_bytes;
    case PoolAttribute::used:
      return state.used_bytes;
    case PoolAttribute::reserved_high:
      return state.reserved_high_bytes;
    case PoolAttribute::used_high:
      return state.used_high_bytes;
    default:
      throw Refusal{Result::invalid_value};
  }
}

}  // namespace

extern "C" {

Result cuMemAllocAsync(Address* address, Bytes bytes, Stream stream) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    return allocate_from(world, world.current_pools.at(queue.device), bytes, queue,
                         pointee(address));
  });
}

Result cuMemAllocFromPoolAsync(Address* address, Bytes bytes, Pool pool, Stream stream) {
  return entry([&](World& world) {
    return allocate_from(world, pool, bytes, world.queue_of(stream), pointee(address));
  });
}

Result cuMemFreeAsync(Address address, Stream stream) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    if (address == 0) return Result::success;
    world.require_no_gpu("cuMemFreeAsync");
    world.require_no_capture(queue, "cuMemFreeAsync");
    const Result result = world.mock.free_async(queue.device, queue.stream, address);
    if (result == Result::success) world.forget_block(address);
    return result;
  });
}

Result cuMemPoolCreate(Pool* pool, const PoolProperties* properties) {
  return entry([&](World& world) {
    if (pointee(properties).type > kAllocationPinned)
      world.unmodelled("cuMemPoolCreate of managed memory");
    require(properties->location.type != kLocationDevice ||
            properties->location.id < world.mock.device_count());
    const int device = world.device_at(properties->location, "cuMemPoolCreate");
    world.expect(properties->type == kAllocationPinned, "cuMemPoolCreate: the type is not pinned");
    require((properties->handle_types & kHandleFabric) == 0, Result::not_permitted);
    world.note_dependence();
    pointee(pool) = World::pool_at(world.pools.size());
    world.pools.push_back({.device = device, .max_bytes = properties->max_bytes});
  });
}

Result cuMemPoolDestroy(Pool pool) {
  return entry([&](World& world) {
    PoolState& state = world.state_of(pool);
    const Pool fallback = World::default_pool(state.device);
    world.expect(pool != fallback, "cuMemPoolDestroy: the pool is a device's default");
    state.destroyed = true;
    Pool& current = world.current_pools.at(state.device);
    if (current == pool) current = fallback;
  });
}

Result cuDeviceGetDefaultMemPool(Pool* pool, int device) {
  return entry(
      [&](World& world) { pointee(pool) = World::default_pool(world.checked_device(device)); });
}

Result cuDeviceGetMemPool(Pool* pool, int device) {
  return entry(
      [&](World& world) { pointee(pool) = world.current_pools.at(world.checked_device(device)); });
}

Result cuDeviceSetMemPool(int device, Pool pool) {
  return entry([&](World& world) {
    require(world.state_of(pool).device == world.checked_device(device));
    world.current_pools.at(device) = pool;
  });
}

Result cuMemPoolTrimTo(Pool pool, Bytes /*keep_bytes*/) {
  return entry([&](World& world) { world.state_of(pool); });
}

Result cuMemPoolGetAttribute(Pool pool, PoolAttribute attribute, void* value) {
  return entry([&](World& world) {
    PoolState& state = world.state_of(pool);
    if (const int* on = reuse_switch(state, attribute)) {
      pointee(static_cast<int*>(value)) = *on;
    } else {
      pointee(static_cast<Bytes*>(value)) = pool_counter(state, attribute);
    }
  });
}

Result cuMemPoolSetAttribute(Pool pool, PoolAttribute attribute, const void* value) {
  return entry([&](World& world) {
    PoolState& state = world.state_of(pool);
    world.note_dependence();
    if (int* on = reuse_switch(state, attribute)) {
      *on = pointee(static_cast<const int*>(value)) != 0 ? 1 : 0;
      return;
    }
    Bytes& counter = pool_counter(state, attribute);
    const Bytes bytes = pointee(static_cast<const Bytes*>(value));
    const bool is_peak = attribute != PoolAttribute::release_threshold;
    // A peak can only be reset, and then starts again from the current figure.
    require(&counter != &state.used_bytes && &counter != &state.held_bytes &&
            (!is_peak || bytes == 0));
    const Bytes now = attribute == PoolAttribute::used_high ? state.used_bytes : state.held_bytes;
    counter = is_peak ? now : bytes;
  });
}

// Only a kernel on another device could tell whether it has access, and none runs there.
Result cuMemPoolSetAccess(Pool pool, const AccessDescriptor* descriptors, std::size_t count) {
  return entry([&](World& world) {
    const int owner = world.state_of(pool).device;
    for (const AccessDescriptor& descriptor : std::span(&pointee(descriptors), count)) {
      const bool is_owner = world.device_at(descriptor.location, "cuMemPoolSetAccess") == owner;
      require(Protection{descriptor.protection} != Protection::read, Result::not_supported);
      require(!is_owner || Protection{descriptor.protection} == Protection::read_write,
              Result::invalid_device);
    }
  });
}

VMMREF_PER_THREAD(cuMemAllocAsync, _ptsz, 3)
VMMREF_PER_THREAD(cuMemAllocFromPoolAsync, _ptsz, 4)
VMMREF_PER_THREAD(cuMemFreeAsync, _ptsz, 2)

}  // extern "C"
}  // namespace vmmref::shim
