#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "vmmref/testbed.h"

namespace vmmref::mock {

/// The kernel's number. A std::thread::id passes to the next thread that is started, which would
/// inherit a stream and a capture mode.
using ThreadId = int;
ThreadId this_thread();

/// One piece of queued work: the `tick`-th of the stream with index `lane`.
struct Work {
  std::uint32_t lane = 0;
  std::uint64_t tick = 0;

  bool operator==(const Work&) const = default;
};

/// For each stream, how much of its work happens before some moment.
class VectorClock {
 public:
  bool covers(Work work) const { return work.tick <= at(work.lane); }
  bool covers(const VectorClock& other) const;
  void join(const VectorClock& other);
  Work advance(std::uint32_t lane);

 private:
  std::uint64_t at(std::size_t lane) const { return lane < ticks_.size() ? ticks_[lane] : 0; }

  boost::container::small_vector<std::uint64_t, 8> ticks_;
};

/// A piece of work as it starts: which it is, and what happens before it.
struct Job {
  Work work;
  const VectorClock& before;
};

/// Streams, events, and the order that they put on work.
class Timeline {
 public:
  struct Lane {
    int device = 0;
    std::uint32_t index = 0;
    StreamKind kind = StreamKind::blocking;
    bool destroyed = false;
    /// What happens before the next work on this stream.
    VectorClock clock;

    bool is_legacy() const { return index == static_cast<std::uint32_t>(device); }
  };
  struct Mark {
    int device = 0;
    VectorClock clock;
    bool was_recorded = false;
  };

  explicit Timeline(int devices);

  Stream create_stream(int device, StreamKind kind);
  /// Null for a stream that does not exist. `device` only picks among the default streams.
  Lane* find(int device, Stream stream);
  /// The stream on which the driver does Driver::move.
  Lane& mover(int device) { return lanes_[static_cast<std::size_t>(devices_) + device]; }

  Event create_event(int device);
  Mark* find(Event event);
  void destroy(Event event) { events_.erase(event); }

  /// Orders the stream after what the host has waited for, and after what the legacy rules demand.
  const VectorClock& submit(Lane& lane);
  /// Queues one piece of work.
  Job start(Lane& lane);
  /// What a host that waits for the stream waits for.
  const VectorClock& tail(Lane& lane);
  /// Everything queued on the device.
  VectorClock all_work(int device) const;

  /// The work finishes, unknown to the host.
  void finish(const VectorClock& clock) { finished_.join(clock); }
  /// The work finishes, and whatever the host does next comes after it.
  void wait_for(const VectorClock& clock);
  const VectorClock& finished() const { return finished_; }
  const VectorClock& host() const { return host_; }

 private:
  Lane& add_lane(int device, StreamKind kind);
  Lane& per_thread_lane(int device);

  int devices_;
  /// The legacy streams, the movers, then the created streams.
  std::vector<Lane> lanes_;
  std::map<std::pair<ThreadId, int>, std::uint32_t> per_thread_lanes_;
  std::map<Event, Mark> events_;
  std::uintptr_t last_event_ = 0;
  VectorClock finished_;
  VectorClock host_;
};

}  // namespace vmmref::mock
