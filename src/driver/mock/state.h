#pragma once

#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "driver/mock/address_space.h"
#include "driver/mock/captures.h"
#include "driver/mock/contents.h"
#include "driver/mock/faults.h"
#include "driver/mock/timeline.h"
#include "vmmref/mock_driver.h"

namespace vmmref {

namespace mock {
inline constexpr Answer kNoStream{Result::invalid_handle, "the stream does not exist"};
inline constexpr Answer kNoAccess{Result::invalid_value, "the range is not mapped and accessible"};
struct ObservedMutex {
  void lock() {
    if (observer != nullptr) observer(true);
    mutex.lock();
  }
  void unlock() {
    mutex.unlock();
    if (observer != nullptr) observer(false);
  }

  std::mutex mutex;
  void (*observer)(bool enters) = nullptr;
};

}  // namespace mock

/// The parts of the mock, and the steps that its calls share.
struct MockDriver::State {
  struct Device {
    /// The sticky code that lost the device, or success.
    Result lost = Result::success;
    std::uint64_t events = 0;
    Bytes wrong_bytes = 0;
  };

  explicit State(const MockConfig& settings);

  /// Runs `body`, which gives an Answer, as a driver call: counted, and open to faults. It may take
  /// the record, to enter what the call gives.
  template <class Body>
  Result call(CallRecord record, Body&& body) {
    return call(name_of(record.call), record, body);
  }

  /// For a call that is counted as one of another name.
  template <class Body>
  Result call(std::string_view name, CallRecord record, Body&& body) {
    const std::lock_guard lock(mutex);
    admit(record);
    if (record.result == Result::success) {
      if constexpr (std::is_invocable_v<Body>) {
        record.result = conclude(name, body());
      } else {
        record.result = conclude(name, body(record));
      }
    }
    if (observer && !faults.is_paused()) observer(record);
    return record.result;
  }

  /// Runs `body(lane)`, which gives an Answer, as a call that is not counted.
  template <class Body>
  Result on_lane(std::string_view name, int device, Stream stream, Body&& body) {
    const std::lock_guard lock(mutex);
    if (device < 0 || device >= config.devices) return Result::invalid_device;
    if (devices.at(device).lost != Result::success) return devices.at(device).lost;
    mock::Timeline::Lane* lane = timeline.find(device, stream);
    return conclude(name, lane != nullptr ? body(*lane) : mock::kNoStream);
  }

  /// Runs `work(lane)` now; or, if the stream is being captured, keeps a copy of it for the graph.
  template <class Work>
  mock::Answer enqueue(mock::Timeline::Lane& lane, const Work& work) {
    if (const mock::Answer gate = captures.admit(lane); !gate.ok()) return gate;
    if (!captures.has(lane)) return work(lane);
    captures.add(lane, work);
    return {};
  }

  /// Queues `body(job)` as a kernel that touches the range.
  template <class Body>
  Result launch(int device, Address address, Bytes bytes, Stream stream, Body&& body);

  // A query, if the call is Call::query_event, or else a synchronisation.
  Result await(Call kind, int device, Event event);
  Result await(Call kind, std::string_view name, int device, Stream stream);

  /// Sets the result if the call fails before it is looked at.
  void admit(CallRecord& record);
  void note(Note made);
  /// Notes the misuse, if any.
  Result conclude(std::string_view name, const mock::Answer& answer);
  /// Queues a copy between ranges that are accessible now.
  mock::Answer queue_copy(const Copy& copy, mock::Timeline::Lane& lane);
  /// Frees a block of cuMemAlloc or cuMemAllocAsync, on which all work must come before `moment`.
  mock::Answer free_at(std::string_view name, Address address, mock::VectorClock moment);
  void note_race(std::string_view what, Address address, Bytes bytes);

  /// Holds the lock to the end of the expression.
  struct Locked {
    std::lock_guard<mock::ObservedMutex> lock;
    State* state;
    State* operator->() const { return state; }
  };
  Locked locked() { return {std::lock_guard(mutex), this}; }

  const MockConfig config;
  mock::ObservedMutex mutex;
  VirtualClock clock;
  mock::Faults faults;
  mock::AddressSpace space;
  mock::Timeline timeline;
  mock::Contents contents;
  mock::Captures captures;
  std::map<Graph, mock::Nodes> graphs;
  std::uintptr_t last_graph = 0;
  std::vector<Device> devices;
  /// The blocks of cuMemAllocAsync, each with the moment of its allocation.
  std::map<Address, mock::VectorClock> stream_ordered;
  std::uint64_t faults_fired = 0;
  std::function<void(const CallRecord&)> observer;
  std::function<void()> note_observer;
  std::vector<Note> notes;
  std::vector<AddressRange> disturbed;
};

}  // namespace vmmref
