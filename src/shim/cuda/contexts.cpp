// Contexts, and each thread's stack of them.
#include <algorithm>

#include "shim/cuda/process.h"
#include "shim/run_record.h"

namespace vmmref::shim {
namespace {

void retain_primary(World& world, int device) {
  DeviceInfo info;
  require_success(world.driver.open(world.checked_device(device), info));
  ContextState& state = world.state_of(World::primary(device));
  state.active = true;
  ++state.references;
}

/// What the context owns goes with it. Virtual memory and pools belong to the process.
void destroy_context(World& world, Context context) {
  if (world.has_host()) world.unmodelled("destroying or resetting the host's context");
  ContextState& state = world.state_of(context);
  MockDriver& mock = world.mock;
  const auto drop_all = [&](auto& owned, auto destroy, std::string_view excuse = {}) {
    std::erase_if(owned, [&](const auto& item) {
      if (item.second.context != context) return false;
      static_cast<void>((mock.*destroy)(state.device, item.first));
      if (!excuse.empty()) world.on_excused(std::string(excuse));
      return true;
    });
  };
  mock.pause_faults(true);
  mock.wait_for_device(state.device);
  drop_all(world.blocks, &MockDriver::free, kBlockOfContext);
  drop_all(world.events, &MockDriver::destroy_event, kEventOfContext);
  drop_all(world.streams, &MockDriver::destroy_stream);
  mock.pause_faults(false);
  state.active = false;
  state.peers = 0;
}

void push_context(Context context) {
  ThreadState& thread = *vmmref_shim_thread();
  require(thread.depth < thread.stack.size(), Result::out_of_memory);
  thread.stack.at(thread.depth++) = context;
}

Context or_current(Context context) {
  return context == Context::none ? World::current_context() : context;
}

Result set_peer_access(Context peer, bool enable) {
  return entry([&](World& world) {
    const int device = world.device_of(peer);
    require(device != world.current_device(), kPeerUnsupported);
    std::uint64_t& peers = world.state_of(World::current_context()).peers;
    const std::uint64_t bit = std::uint64_t{1} << device;
    require(((peers & bit) == 0) == enable, enable ? kPeerAlreadyEnabled : kPeerNotEnabled);
    peers ^= bit;
    world.mock.set_peer_access(world.current_device(), device, enable);
  });
}

}  // namespace

extern "C" {

Result vmmref_shim_bind(int device) {
  const auto bind = [&](World& world) {
    world.initialised = true;
    ThreadState& thread = *vmmref_shim_thread();
    if (device == kCurrentDevice) {
      const Context current = World::current_context();
      device = current == Context::none ? thread.device : world.state_of(current).device;
      if (current != Context::none && current != World::primary(device)) return;
    }
    ContextState& state = world.state_of(World::primary(world.checked_device(device)));
    if (!state.active) {
      retain_primary(world, device);
      --state.references;
    }
    if (!std::exchange(state.runtime_holds, true)) ++state.references;
    thread.device = device;
    World::set_current(World::primary(device));
  };
  return entry(bind, Needs::nothing);
}

Result cuInit(unsigned flags) {
  const auto initialise = [&](World& world) {
    require(flags == 0);
    world.initialised = true;
  };
  return entry(initialise, Needs::nothing);
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  return entry([&](World& world) {
    Context& result = pointee(context);
    retain_primary(world, device);
    result = World::primary(device);
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return entry([&](World& world) {
    const Context context = World::primary(world.checked_device(device));
    int& references = world.state_of(context).references;
    require(references > 0, Result::invalid_context);
    if (--references == 0) destroy_context(world, context);
  });
}

Result cuDevicePrimaryCtxReset_v2(int device) {
  return entry(
      [&](World& world) { destroy_context(world, World::primary(world.checked_device(device))); });
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return entry([&](World& world) {
    const ContextState& state = world.state_of(World::primary(world.checked_device(device)));
    pointee(flags) = state.flags;
    pointee(active) = state.active ? 1 : 0;
  });
}

Result cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags) {
  return entry([&](World& world) {
    world.state_of(World::primary(world.checked_device(device))).flags = flags;
  });
}

Result cuCtxCreate_v2(Context* context, unsigned flags, int device) {
  return entry([&](World& world) {
    // A Host's work is taken to be in the subject's context. The mock has one legacy stream for
    // each device, so with two contexts it would see order that is not there.
    const auto is_here = [&](const ContextState& other) { return other.device == device; };
    if (world.has_host() && std::ranges::count_if(world.contexts, is_here) > 1)
      world.unmodelled("a second cuCtxCreate on one device");
    world.note_dependence();
    Context& result = pointee(context);
    DeviceInfo info;
    require_success(world.driver.open(world.checked_device(device), info));
    result = World::context_at(world.contexts.size());
    world.contexts.push_back({.device = device, .active = true, .flags = flags});
    push_context(result);
  });
}

Result cuCtxCreate_v3(Context* context, const void* /*affinities*/, int count, unsigned flags,
                      int device) {
  if (count != 0) return vmmref_shim_unmodelled("cuCtxCreate with an execution affinity");
  return cuCtxCreate_v2(context, flags, device);
}

Result cuCtxCreate_v4(Context* context, const ContextParameters* parameters, unsigned flags,
                      int device) {
  if (parameters == nullptr) return cuCtxCreate_v2(context, flags, device);
  if (parameters->graphics != nullptr) return vmmref_shim_unmodelled("cuCtxCreate for graphics");
  return cuCtxCreate_v3(context, parameters->affinities, parameters->affinity_count, flags, device);
}

Result cuCtxDestroy_v2(Context context) {
  return entry([&](World& world) {
    require(context != Context::none);
    require(context != World::primary(world.device_of(context)), Result::invalid_context);
    destroy_context(world, context);
    if (World::current_context() == context) World::set_current(Context::none);
  });
}

Result cuCtxGetCurrent(Context* context) {
  return entry([&](World&) { pointee(context) = World::current_context(); });
}

Result cuCtxSetCurrent(Context context) {
  return entry([&](World& world) {
    if (context != Context::none) world.state_of(context);
    World::set_current(context);
  });
}

Result cuCtxPushCurrent_v2(Context context) {
  return entry([&](World& world) {
    require(context != Context::none);
    world.state_of(context);
    push_context(context);
  });
}

Result cuCtxPopCurrent_v2(Context* context) {
  return entry([&](World&) {
    require(World::current_context() != Context::none, Result::invalid_context);
    if (context != nullptr) *context = World::current_context();
    World::set_current(Context::none);
  });
}

Result cuCtxGetDevice_v2(int* device, Context context) {
  return entry([&](World& world) { pointee(device) = world.state_of(or_current(context)).device; });
}

Result cuCtxGetDevice(int* device) { return cuCtxGetDevice_v2(device, Context::none); }

Result cuCtxGetFlags(unsigned* flags) {
  return entry(
      [&](World& world) { pointee(flags) = world.state_of(World::current_context()).flags; });
}

Result cuCtxGetId(Context context, std::uint64_t* id) {
  return entry([&](World& world) {
    world.device_of(or_current(context));
    pointee(id) = static_cast<std::uint64_t>(or_current(context));
  });
}

Result cuCtxSynchronize_v2(Context context) {
  return after_host_functions(entry([&](World& world) {
    return world.driver.synchronize_device(world.device_of(or_current(context)));
  }));
}

Result cuCtxSynchronize() { return cuCtxSynchronize_v2(Context::none); }

Result cuCtxEnablePeerAccess(Context peer, unsigned flags) {
  return flags == 0 ? set_peer_access(peer, true) : Result::invalid_value;
}

Result cuCtxDisablePeerAccess(Context peer) { return set_peer_access(peer, false); }

VMMREF_ALIAS(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, 1)
VMMREF_ALIAS(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, 1)
VMMREF_ALIAS(cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2, 2)
VMMREF_ALIAS(cuCtxDestroy, cuCtxDestroy_v2, 1)
VMMREF_ALIAS(cuCtxPushCurrent, cuCtxPushCurrent_v2, 1)
VMMREF_ALIAS(cuCtxPopCurrent, cuCtxPopCurrent_v2, 1)

}  // extern "C"
}  // namespace vmmref::shim
