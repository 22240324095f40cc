// The rules of stream capture, as an H200 showed them to tests/shim/walks.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "driver/mock/address_space.h"
#include "driver/mock/timeline.h"

namespace vmmref::mock {

/// What a graph does when it is launched on a stream, in order.
using Nodes = std::vector<std::function<Answer(Timeline::Lane&)>>;

/// Each function gives the driver's answer. One that is misuse has invalidated a capture.
class Captures {
 public:
  using Lane = Timeline::Lane;

  Answer begin(const Lane& lane, CaptureMode mode);
  /// Sets `nodes` if it succeeds.
  Answer end(const Lane& lane, Nodes& nodes);
  Answer ask(const Lane& lane, CaptureInfo& info) const;
  CaptureMode exchange_mode(CaptureMode mode);

  /// Comes before any work is put on the stream.
  Answer admit(const Lane& lane);
  /// Whether that work goes to add(), and not to the device.
  bool has(const Lane& lane) const { return members_.contains(lane.index); }
  void add(const Lane& lane, Nodes::value_type node);

  /// Comes after admit().
  void record(Event event, const Lane& lane);
  /// Sets `is_done` unless it is an ordinary wait.
  Answer wait(const Lane& lane, Event event, bool was_recorded, bool& is_done);
  void forget(Event event) { events_.erase(event); }

  // These come before the host asks about, or waits for, what they name.
  Answer admit_host(const Lane& lane);
  Answer admit_host(Event event);
  Answer admit_host(int device);
  /// Only whether the event was recorded in a capture, which this leaves as it is.
  Answer admit_event(Event event) const;
  /// A call such as cuMemAlloc, which a graph would not repeat.
  Answer admit_unsafe();

 private:
  struct Capture {
    std::uint64_t id = 0;
    Lane origin;
    CaptureMode mode{};
    ThreadId thread = this_thread();
    CaptureStatus status = CaptureStatus::active;
    Nodes nodes{};
  };
  /// A stream or an event in a capture, and the nodes that come before it.
  struct Position {
    std::shared_ptr<Capture> capture;
    std::set<std::size_t> after{};
    bool blocks_legacy = false;
    int device = 0;
  };

  /// Invalidates each capture that has a stream which passes the test, and says if there is one.
  template <class Test>
  bool invalidate(const Test& test);
  bool stands_in_the_way(const Position& member, const Lane& lane) const;

  std::map<std::uint32_t, Position> members_;
  std::map<Event, Position> events_;
  std::map<ThreadId, CaptureMode> modes_;
  std::uint64_t last_id_ = 0;
};

}  // namespace vmmref::mock
