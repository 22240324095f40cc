// Streams and events.
#include <algorithm>

#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

constexpr int kLeastPriority = 0;
constexpr int kGreatestPriority = -5;

/// Queued work finishes only when something waits for it, and asking again and again is waiting.
/// A Host decides itself when work finishes, so there it takes a loop to count as that.
template <class Key>
bool has_waited(const World& world, std::map<Key, int>& polls, const Key& key) {
  if (++polls[key] < (world.has_host() ? 32 : 2)) return false;
  polls.erase(key);
  return true;
}

int device_of_event(World& world, Event event) {
  return world.mock.device_of(event).value_or(world.current_device_or_first());
}

Result poll_event(World& world, Event event) {
  const Result result = world.driver.query_event(device_of_event(world, event), event);
  if (result == Result::not_ready && has_waited(world, world.event_polls, event))
    world.mock.finish_event(event);
  return result;
}

/// The Host's streams and the default ones have no entry.
StreamState state_of_stream(World& world, Stream stream) {
  const StreamInfo info = world.info_about(stream);
  if (const auto own = world.streams.find(stream); own != world.streams.end()) return own->second;
  const bool is_default =
      stream == Stream::legacy || stream == kExplicitLegacy || stream == Stream::per_thread;
  return {is_default ? World::current_context() : World::primary(info.device)};
}

}  // namespace

extern "C" {

Result cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return entry([&](World& world) {
    world.current_device();
    if (least != nullptr) *least = kLeastPriority;
    if (greatest != nullptr) *greatest = kGreatestPriority;
  });
}

Result cuStreamCreateWithPriority(Stream* stream, unsigned flags, int priority) {
  return entry([&](World& world) {
    require(flags <= kStreamNonBlocking);
    const StreamKind kind = flags == 0 ? StreamKind::blocking : StreamKind::non_blocking;
    require_success(world.driver.create_stream(world.current_device(), kind, pointee(stream)));
    world.streams[*stream] = {World::current_context(),
                              std::clamp(priority, kGreatestPriority, kLeastPriority)};
  });
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

Result cuStreamDestroy_v2(Stream stream) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    require_success(world.driver.destroy_stream(queue.device, queue.stream));
    world.streams.erase(stream);
  });
}

Result cuStreamSynchronize(Stream stream) {
  return after_host_functions(entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    return world.driver.synchronize_stream(queue.device, queue.stream);
  }));
}

Result cuStreamQuery(Stream stream) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    world.require_no_gpu("cuStreamQuery");
    const Result result = world.mock.query_stream(queue.device, queue.stream);
    if (result == Result::not_ready &&
        has_waited(world, world.stream_polls, {queue.device, queue.stream})) {
      world.mock.finish_work(queue.device, queue.stream);
    }
    return result;
  });
}

Result cuStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  return entry([&](World& world) {
    if (flags != 0) world.unmodelled("cuStreamWaitEvent with flags for stream capture");
    const Queue queue = world.queue_of(stream);
    return world.driver.wait_event(queue.device, queue.stream, event);
  });
}

Result cuStreamGetFlags(Stream stream, unsigned* flags) {
  return entry([&](World& world) {
    pointee(flags) = world.info_about(stream).kind == StreamKind::blocking ? 0 : kStreamNonBlocking;
  });
}

Result cuStreamGetPriority(Stream stream, int* priority) {
  return entry([&](World& world) { pointee(priority) = state_of_stream(world, stream).priority; });
}

Result cuStreamGetDevice(Stream stream, int* device) {
  return entry([&](World& world) { pointee(device) = world.info_about(stream).device; });
}

Result cuStreamGetCtx(Stream stream, Context* context) {
  return entry([&](World& world) { pointee(context) = state_of_stream(world, stream).context; });
}

Result cuStreamGetCtx_v2(Stream stream, Context* context, void** green_context) {
  if (green_context != nullptr) *green_context = nullptr;
  return cuStreamGetCtx(stream, context);
}

Result cuStreamGetId(Stream stream, std::uint64_t* id) {
  return entry([&](World& world) {
    const auto device = static_cast<std::uint64_t>(world.info_about(stream).device);
    const Stream named = world.queue_of(stream).stream;
    // Each thread's own stream has an id of its own.
    const std::uint64_t number = named == Stream::per_thread
                                     ? reinterpret_cast<std::uintptr_t>(vmmref_shim_thread())
                                     : static_cast<std::uint64_t>(named);
    pointee(id) = (number << 8) + device + 1;
  });
}

Result cuEventCreate(Event* event, unsigned flags) {
  return entry([&](World& world) {
    require(flags < 2 * kEventInterprocess);
    require((flags & kEventInterprocess) == 0 || (flags & kEventDisableTiming) != 0);
    require_success(world.driver.create_event(world.current_device(), pointee(event)));
    world.events[*event] = {World::current_context(), flags};
  });
}

Result cuEventDestroy_v2(Event event) {
  return entry([&](World& world) {
    require_success(world.driver.destroy_event(device_of_event(world, event), event));
    world.events.erase(event);
    world.event_polls.erase(event);
  });
}

Result cuEventRecordWithFlags(Event event, Stream stream, unsigned flags) {
  return entry([&](World& world) {
    if (flags != 0) world.unmodelled("cuEventRecordWithFlags with flags for stream capture");
    const Queue queue = world.queue_of(stream);
    require_success(world.driver.record_event(queue.device, event, queue.stream));
    world.events[event].recorded = true;
  });
}

Result cuEventRecord(Event event, Stream stream) {
  return cuEventRecordWithFlags(event, stream, 0);
}

Result cuEventQuery(Event event) {
  return entry([&](World& world) { return poll_event(world, event); });
}

Result cuEventSynchronize(Event event) {
  return after_host_functions(entry([&](World& world) {
    return world.driver.synchronize_event(device_of_event(world, event), event);
  }));
}

// The mock's work takes no time.
Result cuEventElapsedTime_v2(float* milliseconds, Event start, Event end) {
  return entry([&](World& world) {
    for (const Event event : {start, end}) {
      const auto found = world.events.find(event);
      require(found != world.events.end() && found->second.recorded &&
                  (found->second.flags & kEventDisableTiming) == 0,
              Result::invalid_handle);
      require_success(world.mock.admit_event("cuEventElapsedTime", event));
    }
    const CaptureMode mode = world.mock.exchange_capture_mode(CaptureMode::relaxed);
    Result result = poll_event(world, start);
    if (result == Result::success) result = poll_event(world, end);
    world.mock.exchange_capture_mode(mode);
    require_success(result);
    pointee(milliseconds) = 0;
  });
}

VMMREF_ALIAS(cuStreamDestroy, cuStreamDestroy_v2, 1)
VMMREF_ALIAS(cuEventDestroy, cuEventDestroy_v2, 1)
VMMREF_ALIAS(cuEventElapsedTime, cuEventElapsedTime_v2, 3)
VMMREF_PER_THREAD(cuStreamSynchronize, _ptsz, 1)
VMMREF_PER_THREAD(cuStreamQuery, _ptsz, 1)
VMMREF_PER_THREAD(cuStreamWaitEvent, _ptsz, 3)
VMMREF_PER_THREAD(cuStreamGetFlags, _ptsz, 2)
VMMREF_PER_THREAD(cuStreamGetPriority, _ptsz, 2)
VMMREF_PER_THREAD(cuStreamGetDevice, _ptsz, 2)
VMMREF_PER_THREAD(cuStreamGetCtx, _ptsz, 2)
VMMREF_PER_THREAD(cuStreamGetCtx_v2, _ptsz, 3)
VMMREF_PER_THREAD(cuStreamGetId, _ptsz, 2)
VMMREF_PER_THREAD(cuEventRecord, _ptsz, 2)
VMMREF_PER_THREAD(cuEventRecordWithFlags, _ptsz, 3)

}  // extern "C"
}  // namespace vmmref::shim
