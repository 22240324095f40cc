#include "driver/mock/timeline.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace vmmref::mock {
namespace {

/// Keeps created streams clear of CUDA's special values 0, 1 and 2.
constexpr std::uintptr_t kFirstStream = 0x100;
/// A real stream is an aligned pointer, and PyTorch keeps flags in its low bits.
constexpr std::uintptr_t kStreamStep = 0x10;

}  // namespace

ThreadId this_thread() { return static_cast<pid_t>(syscall(SYS_gettid)); }

bool VectorClock::covers(const VectorClock& other) const {
  for (std::size_t lane = 0; lane < other.ticks_.size(); ++lane) {
    if (other.ticks_[lane] > at(lane)) return false;
  }
  return true;
}

void VectorClock::join(const VectorClock& other) {
  if (ticks_.size() < other.ticks_.size()) ticks_.resize(other.ticks_.size());
  for (std::size_t lane = 0; lane < other.ticks_.size(); ++lane) {
    ticks_[lane] = std::max(ticks_[lane], other.ticks_[lane]);
  }
}

Work VectorClock::advance(std::uint32_t lane) {
  if (ticks_.size() <= lane) ticks_.resize(lane + 1);
  return {lane, ++ticks_[lane]};
}

Timeline::Timeline(int devices) : devices_(devices) {
  for (const StreamKind kind : {StreamKind::blocking, StreamKind::non_blocking}) {
    for (int device = 0; device < devices; ++device) add_lane(device, kind);
  }
}

Timeline::Lane& Timeline::add_lane(int device, StreamKind kind) {
  return lanes_.emplace_back(
      Lane{device, static_cast<std::uint32_t>(lanes_.size()), kind, false, {}});
}

Stream Timeline::create_stream(int device, StreamKind kind) {
  return Stream{kFirstStream + kStreamStep * add_lane(device, kind).index};
}

Timeline::Lane& Timeline::per_thread_lane(int device) {
  const auto [it, is_new] = per_thread_lanes_.try_emplace({this_thread(), device});
  if (is_new) it->second = add_lane(device, StreamKind::blocking).index;
  return lanes_[it->second];
}

Timeline::Lane* Timeline::find(int device, Stream stream) {
  if (stream == Stream::per_thread) return &per_thread_lane(device);
  if (stream == Stream::legacy) return &lanes_.at(static_cast<std::size_t>(device));
  if (static_cast<std::uintptr_t>(stream) % kStreamStep != 0) return nullptr;
  const std::uintptr_t index = (static_cast<std::uintptr_t>(stream) - kFirstStream) / kStreamStep;
  const bool created = index >= 2 * static_cast<std::size_t>(devices_) && index < lanes_.size();
  return created && !lanes_[index].destroyed ? &lanes_[index] : nullptr;
}

Event Timeline::create_event(int device) {
  return events_.emplace(Event{++last_event_}, Mark{device, {}}).first->first;
}

Timeline::Mark* Timeline::find(Event event) {
  const auto it = events_.find(event);
  return it == events_.end() ? nullptr : &it->second;
}

const VectorClock& Timeline::submit(Lane& lane) {
  lane.clock.join(host_);
  if (lane.is_legacy()) {
    for (const Lane& other : lanes_) {
      if (other.device == lane.device && other.kind == StreamKind::blocking && &other != &lane) {
        lane.clock.join(other.clock);
      }
    }
  } else if (lane.kind == StreamKind::blocking) {
    lane.clock.join(lanes_[static_cast<std::size_t>(lane.device)].clock);
  }
  return lane.clock;
}

Job Timeline::start(Lane& lane) {
  submit(lane);
  return {lane.clock.advance(lane.index), lane.clock};
}

const VectorClock& Timeline::tail(Lane& lane) {
  return lane.is_legacy() ? submit(lane) : lane.clock;
}

VectorClock Timeline::all_work(int device) const {
  VectorClock clock;
  for (const Lane& lane : lanes_) {
    if (lane.device == device) clock.join(lane.clock);
  }
  return clock;
}

void Timeline::wait_for(const VectorClock& clock) {
  finished_.join(clock);
  host_.join(clock);
}

}  // namespace vmmref::mock
