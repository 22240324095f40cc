#include "driver/mock/captures.h"

#include <utility>

namespace vmmref::mock {
namespace {

constexpr Answer kIllegalState{Result{401}};
constexpr Answer kForbidden{Result{900},
                            "it is not allowed during this capture, which it invalidates"};
constexpr Answer kInvalidated{Result{901}};
constexpr Answer kMerge{Result{902}, "it would merge two captures, and invalidates them"};
constexpr Answer kUnmatched{Result{903}, "the capture began on another stream"};
constexpr Answer kUnjoined{Result{904},
                           "a stream that was forked in the capture has not been joined"};
constexpr Answer kIsolation{Result{905},
                            "a capture cannot wait for outside work, and is invalidated"};
constexpr Answer kImplicit{Result{906},
                           "the legacy stream invalidates the capture of a blocking one"};
constexpr Answer kCapturedEvent{Result{907},
                                "the event is part of a capture, which this invalidates"};
constexpr Answer kWrongThread{Result{908}, "the capture began on another thread"};
constexpr Answer kStaleEvent{Result::invalid_value, "the event was last recorded in a capture"};

}  // namespace

template <class Test>
bool Captures::invalidate(const Test& test) {
  bool found = false;
  for (auto& [lane, member] : members_) {
    if (!test(member)) continue;
    member.capture->status = CaptureStatus::invalidated;
    found = true;
  }
  return found;
}

bool Captures::stands_in_the_way(const Position& member, const Lane& lane) const {
  return lane.is_legacy() && member.blocks_legacy && member.device == lane.device;
}

Answer Captures::admit(const Lane& lane) {
  if (invalidate([&](const Position& member) { return stands_in_the_way(member, lane); }))
    return kImplicit;
  const auto member = members_.find(lane.index);
  const bool is_void =
      member != members_.end() && member->second.capture->status != CaptureStatus::active;
  return is_void ? kInvalidated : Answer{};
}

Answer Captures::begin(const Lane& lane, CaptureMode mode) {
  if (has(lane)) return kIllegalState;
  if (const Answer answer = admit(lane); !answer.ok()) return answer;
  if (lane.is_legacy()) return {kForbidden.result, "the legacy stream cannot be captured"};
  members_[lane.index] = {std::make_shared<Capture>(Capture{++last_id_, lane, mode}),
                          {},
                          lane.kind == StreamKind::blocking,
                          lane.device};
  return {};
}

Answer Captures::end(const Lane& lane, Nodes& nodes) {
  if (!has(lane)) return admit(lane).ok() ? kIllegalState : kImplicit;
  const Position own = members_.at(lane.index);
  Capture& capture = *own.capture;
  const bool was_active = capture.status == CaptureStatus::active;
  const bool is_foreign = capture.mode != CaptureMode::relaxed && capture.thread != this_thread();
  if (capture.origin.index != lane.index) {
    capture.status = CaptureStatus::invalidated;
    return kUnmatched;
  }
  capture.status = CaptureStatus::none;
  std::erase_if(members_, [&](const auto& entry) { return entry.second.capture == own.capture; });
  if (is_foreign) return kWrongThread;
  if (!was_active) return kInvalidated;
  if (own.after.size() != capture.nodes.size()) return kUnjoined;
  nodes = std::move(capture.nodes);
  return {};
}

Answer Captures::ask(const Lane& lane, CaptureInfo& info) const {
  for (const auto& [index, member] : members_) {
    if (stands_in_the_way(member, lane)) return {kImplicit.result};
    if (index == lane.index) info = {member.capture->status, member.capture->id};
  }
  return {};
}

CaptureMode Captures::exchange_mode(CaptureMode mode) {
  const auto old = modes_.extract(this_thread());
  if (mode != CaptureMode::global) modes_[this_thread()] = mode;
  return old ? old.mapped() : CaptureMode::global;
}

void Captures::add(const Lane& lane, Nodes::value_type node) {
  Position& member = members_.at(lane.index);
  member.after.insert(member.capture->nodes.size());
  member.capture->nodes.push_back(std::move(node));
}

void Captures::record(Event event, const Lane& lane) {
  has(lane) ? (void)(events_[event] = members_.at(lane.index)) : forget(event);
}

Answer Captures::wait(const Lane& lane, Event event, bool was_recorded, bool& is_done) {
  is_done = true;
  if (const Answer answer = admit(lane); !answer.ok()) return answer;
  const auto from = events_.find(event);
  const auto own = members_.find(lane.index);
  const auto spoil = [](auto position) {
    position->second.capture->status = CaptureStatus::invalidated;
  };
  if (from == events_.end()) {
    is_done = own != members_.end();
    return is_done && was_recorded ? spoil(own), kIsolation : Answer{};
  }
  if (from->second.capture->status != CaptureStatus::active) {
    if (own != members_.end()) spoil(own);
    return kStaleEvent;
  }
  if (lane.is_legacy()) return spoil(from), kImplicit;
  if (own != members_.end() && own->second.capture != from->second.capture)
    return spoil(own), spoil(from), kMerge;
  Position& member = members_[lane.index];
  member = {from->second.capture, std::move(member.after), lane.kind == StreamKind::blocking,
            lane.device};
  member.after.insert(from->second.after.begin(), from->second.after.end());
  return {};
}

Answer Captures::admit_host(const Lane& lane) {
  if (has(lane))
    return members_.at(lane.index).capture->status = CaptureStatus::invalidated, kForbidden;
  const Answer answer = admit(lane);
  return answer.ok() ? admit_unsafe() : answer;
}

Answer Captures::admit_event(Event event) const {
  const auto found = events_.find(event);
  if (found == events_.end()) return {};
  return found->second.capture->status == CaptureStatus::active
             ? Answer{kCapturedEvent.result, "the event is part of a capture"}
             : kStaleEvent;
}

Answer Captures::admit_host(Event event) {
  const Answer answer = admit_event(event);
  if (answer.result != kCapturedEvent.result) return answer.ok() ? admit_unsafe() : answer;
  events_.at(event).capture->status = CaptureStatus::invalidated;
  return kCapturedEvent;
}

Answer Captures::admit_host(int device) {
  return invalidate([&](const Position& member) { return member.device == device; }) ? kForbidden
                                                                                     : Answer{};
}

Answer Captures::admit_unsafe() {
  if (members_.empty()) return {};
  const ThreadId self = this_thread();
  const CaptureMode own = modes_.contains(self) ? modes_.at(self) : CaptureMode::global;
  const auto forbids = [&](const Position& member) {
    const Capture& capture = *member.capture;
    if (own == CaptureMode::relaxed || capture.mode == CaptureMode::relaxed) return false;
    return capture.thread == self ||
           (own == CaptureMode::global && capture.mode == CaptureMode::global);
  };
  return invalidate(forbids) ? kForbidden : Answer{};
}

}  // namespace vmmref::mock
