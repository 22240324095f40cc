// The mock's calls on streams, events and queued work.
#include <algorithm>
#include <utility>

#include "driver/mock/state.h"

namespace vmmref {
namespace {

using mock::Answer;
using mock::Job;
using mock::kNoAccess;
using mock::kNoStream;
using mock::Timeline;

constexpr Answer kNoEvent{Result::invalid_handle, "the event does not exist"};

bool can_copy(const mock::AddressSpace& space, int device, const Copy& copy) {
  return space.is_accessible(device, copy.from, copy.bytes, Protection::read) &&
         space.is_accessible(device, copy.to, copy.bytes);
}

Answer await_clock(Call kind, Timeline& timeline, const mock::VectorClock& clock) {
  if (kind == Call::query_event && !timeline.finished().covers(clock)) return {Result::not_ready};
  timeline.wait_for(clock);
  return {};
}

}  // namespace

Result MockDriver::create_stream(int device, StreamKind kind, Stream& stream) {
  return state_->call({Call::create_stream, device}, [&] {
    stream = state_->timeline.create_stream(device, kind);
    return Answer{};
  });
}

Result MockDriver::destroy_stream(int device, Stream stream) {
  return state_->call({Call::destroy_stream, device}, [&] {
    Timeline::Lane* lane = state_->timeline.find(device, stream);
    const bool is_default = stream == Stream::legacy || stream == Stream::per_thread;
    if (lane == nullptr || is_default) return kNoStream;
    lane->destroyed = true;
    return Answer{};
  });
}

Result MockDriver::create_event(int device, Event& event) {
  return state_->call({Call::create_event, device}, [&] {
    event = state_->timeline.create_event(device);
    ++state_->devices.at(device).events;
    return Answer{};
  });
}

Result MockDriver::destroy_event(int device, Event event) {
  return state_->call({Call::destroy_event, device}, [&] {
    const Timeline::Mark* mark = state_->timeline.find(event);
    if (mark == nullptr) return kNoEvent;
    --state_->devices.at(mark->device).events;
    state_->timeline.destroy(event);
    state_->captures.forget(event);
    return Answer{};
  });
}

Result MockDriver::record_event(int device, Event event, Stream stream) {
  return state_->call({Call::record_event, device}, [&] {
    Timeline::Mark* mark = state_->timeline.find(event);
    Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (mark == nullptr) return kNoEvent;
    if (lane == nullptr) return kNoStream;
    if (mark->device != lane->device) {
      return Answer{Result::invalid_handle, "the event and the stream are of different devices"};
    }
    if (const Answer gate = state_->captures.admit(*lane); !gate.ok()) return gate;
    state_->captures.record(event, *lane);
    mark->was_recorded = true;
    if (!state_->captures.has(*lane)) mark->clock = state_->timeline.submit(*lane);
    return Answer{};
  });
}

Result MockDriver::State::await(Call kind, int device, Event event) {
  return call({kind, device}, [&] {
    const Timeline::Mark* mark = timeline.find(event);
    if (mark == nullptr) return kNoEvent;
    const Answer gate = captures.admit_host(event);
    return gate.ok() ? await_clock(kind, timeline, mark->clock) : gate;
  });
}

Result MockDriver::query_event(int device, Event event) {
  return state_->await(Call::query_event, device, event);
}

Result MockDriver::synchronize_event(int device, Event event) {
  return state_->await(Call::synchronize_event, device, event);
}

Result MockDriver::wait_event(int device, Stream stream, Event event) {
  return state_->call({Call::wait_event, device}, [&] {
    const Timeline::Mark* mark = state_->timeline.find(event);
    Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (mark == nullptr) return kNoEvent;
    if (lane == nullptr) return kNoStream;
    bool is_done = false;
    const Answer answer = state_->captures.wait(*lane, event, mark->was_recorded, is_done);
    if (is_done) return answer;
    // On the legacy stream even a wait is a barrier for the blocking ones.
    state_->timeline.submit(*lane);
    lane->clock.join(mark->clock);
    return Answer{};
  });
}

Result MockDriver::State::await(Call kind, std::string_view name, int device, Stream stream) {
  return call(name, {kind, device}, [&] {
    Timeline::Lane* lane = timeline.find(device, stream);
    if (lane == nullptr) return kNoStream;
    const Answer gate = captures.admit_host(*lane);
    return gate.ok() ? await_clock(kind, timeline, timeline.tail(*lane)) : gate;
  });
}

Result MockDriver::query_stream(int device, Stream stream) {
  return state_->await(Call::query_event, "cuStreamQuery", device, stream);
}

Result MockDriver::synchronize_stream(int device, Stream stream) {
  return state_->await(Call::synchronize_stream, name_of(Call::synchronize_stream), device, stream);
}

void MockDriver::wait_for_stream(int device, Stream stream) {
  const std::lock_guard lock(state_->mutex);
  Timeline& timeline = state_->timeline;
  auto* lane = timeline.find(device, stream);
  if (lane != nullptr && !state_->captures.has(*lane)) timeline.wait_for(timeline.tail(*lane));
}

void MockDriver::wait_for_device(int device) {
  const std::lock_guard lock(state_->mutex);
  state_->timeline.wait_for(state_->timeline.all_work(device));
}

Result MockDriver::synchronize_device(int device) {
  return state_->call({Call::synchronize_device, device}, [&] {
    if (const Answer gate = state_->captures.admit_host(device); !gate.ok()) return gate;
    state_->timeline.wait_for(state_->timeline.all_work(device));
    return Answer{};
  });
}

Answer MockDriver::State::queue_copy(const Copy& copy, Timeline::Lane& lane) {
  return enqueue(lane, [this, copy](Timeline::Lane& on) {
    if (!space.locate(copy.from) || !space.locate(copy.to))
      return copy.bytes != 0 ? kNoAccess : Answer{};
    if (!contents.copy(copy, false, timeline.start(on))) note_race("a copy", copy.from, copy.bytes);
    disturbed.push_back({copy.to, copy.to + copy.bytes});
    const bool overlaps = std::max(copy.from, copy.to) - std::min(copy.from, copy.to) < copy.bytes;
    return Answer{Result::success, overlaps ? "the source and the destination overlap" : nullptr};
  });
}

Result MockDriver::copy(int device, const Copy& copy, Stream stream) {
  return state_->call({Call::copy, device}, [&] {
    Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (lane == nullptr) return kNoStream;
    if (!can_copy(state_->space, lane->device, copy)) return kNoAccess;
    return state_->queue_copy(copy, *lane);
  });
}

Result MockDriver::move(int device, std::span<const Copy> batch) {
  return state_->call({Call::copy, device}, [&] {
    for (const Copy& copy : batch) {
      if (!can_copy(state_->space, device, copy)) return kNoAccess;
    }
    Timeline::Lane& lane = state_->timeline.mover(device);
    for (const Copy& copy : batch) {
      if (!state_->contents.copy(copy, true, state_->timeline.start(lane))) {
        state_->note_race("a move", copy.from, copy.bytes);
      }
      state_->disturbed.push_back({copy.to, copy.to + copy.bytes});
    }
    state_->timeline.wait_for(lane.clock);
    return Answer{};
  });
}

// Kernels are the application's, so they are not counted and meet no injected fault.
template <class Body>
Result MockDriver::State::launch(int device, Address address, Bytes bytes, Stream stream,
                                 Body&& body) {
  const auto kernel = [=, this](Timeline::Lane& lane) {
    if (space.is_accessible(lane.device, address, bytes))
      return body(timeline.start(lane)), Answer{};
    // The launch succeeds. The kernel dies, and every later call says so.
    devices.at(device).lost = Result::illegal_address;
    return Answer{Result::success, kNoAccess.misuse};
  };
  return on_lane("a kernel", device, stream,
                 [&](Timeline::Lane& lane) { return enqueue(lane, kernel); });
}

Result MockDriver::fill(int device, Address address, Bytes bytes, Tag tag, Stream stream) {
  return state_->launch(device, address, bytes, stream, [=, this](const Job& job) {
    if (!state_->contents.fill(address, bytes, tag, job)) {
      state_->note_race("a write", address, bytes);
    }
  });
}

Result MockDriver::compare(int device, Address address, Bytes bytes, Tag tag, Stream stream) {
  return state_->launch(device, address, bytes, stream, [=, this](const Job& job) {
    state_->devices.at(device).wrong_bytes += state_->contents.wrong_bytes(address, bytes, tag);
    state_->contents.use(address, bytes, job.work);
  });
}

Result MockDriver::use(int device, Address address, Bytes bytes, std::chrono::microseconds /*time*/,
                       Stream stream) {
  return state_->launch(device, address, bytes, stream, [=, this](const Job& job) {
    state_->contents.use(address, bytes, job.work);
  });
}

Result MockDriver::take_wrong_bytes(int device, Bytes& bytes) {
  if (const Result result = synchronize_device(device); result != Result::success) return result;
  const std::lock_guard lock(state_->mutex);
  bytes = std::exchange(state_->devices.at(device).wrong_bytes, 0);
  return Result::success;
}

}  // namespace vmmref
