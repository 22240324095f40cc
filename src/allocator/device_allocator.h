#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "allocator/heap.h"
#include "allocator/spare_nodes.h"

namespace vmmref {

/// The allocator of one device: the lock, the handles, and what is tried before a request fails.
/// The public functions have the contracts of Allocator's. device_allocator.cpp has those that deal
/// with single blocks, and ladder.cpp those that may wait.
///
/// Invariant: handles_ and the live blocks that have a handle match one to one.
class DeviceAllocator {
 public:
  /// A pinned block has an address, and a movable one a handle too.
  struct Allocation {
    Address address = 0;
    std::uint64_t handle = 0;
  };

  DeviceAllocator(Driver& driver, int device, const Config& config, const Callbacks& callbacks);
  ~DeviceAllocator();

  Status open();
  Status allocate(const Request& request, bool movable, Allocation& allocation);
  /// By handle if there is one, else by address.
  Status free(const Allocation& allocation);
  /// Adds `pins`, which is 1, 0 or -1, and gives the address.
  Expected<Address> pin(std::uint64_t handle, int pins);
  Status record_stream(Address address, Stream stream);
  Status retire_stream(Stream stream);
  Expected<std::vector<Move>> compact();
  Status trim();
  Expected<bool> fits(std::vector<PlannedRequest> batch);
  Stats stats();
  void reset_peaks();
  void take_snapshot(Snapshot& snapshot);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Did = FinishedCall::Kind;

  /// What one climb of the ladder came to.
  struct Attempt {
    Outcome outcome;
    Placed placed;
    std::vector<Move> moves;
    /// The most memory that the last rung could get.
    Bytes obtained_bytes = 0;
  };

  /// Opens the device if need be, and fails if it is lost.
  Status prepare();
  Status failure(const Outcome& outcome) const;
  Status invalid(const std::string& what) const;
  Status check_stream(Stream stream) const;
  void describe(Snapshot& snapshot) const;
  void wake_waiters();
  void publish(const std::vector<Move>& moves);
  void tell(Did kind, Stream stream = Stream::legacy, Allocation block = {0, 0},
            Bytes bytes = 0) const {
    if (callbacks_.on_call) [[unlikely]] {
      callbacks_.on_call({kind, context_.device, stream, block.address, block.handle, bytes});
    }
  }

  /// Climbs again after the callback and after each free by another thread, until the deadline.
  Status allocate_slowly(Lock& lock, const Request& request, Placed& placed);
  Attempt climb(Lock& lock, Heap& heap, const Request& request);
  /// Waits until the heap has no pending frees, or `enough` says so after a wait.
  Outcome drain(Lock& lock, Heap& heap, const std::function<bool()>& enough = {});
  Outcome wait_for(const std::vector<Snapshot::Progress>& streams, Lock* unlock);
  OomReport make_report(const Request& request, const Attempt& attempt, OomReport::Tried tried);

  const Callbacks& callbacks_;
  std::mutex mutex_;
  Context context_;
  /// Null until the device is open.
  std::unique_ptr<Heap> heap_;
  std::map<std::uint64_t, Address> handles_;
  SpareNodes<decltype(handles_)> spare_handles_;
  std::uint64_t last_handle_ = 0;
  /// Counts what may have made room: frees, unpins, trims and moves. A waiter compares it with its
  /// value at the last attempt, so that one which lands before the wait begins is not missed.
  std::uint64_t openings_ = 0;
  /// The streams that threads are waiting for without mutex_, and which must outlive those waits.
  std::multiset<Stream> awaited_;
  /// Signalled when either of the two changes.
  std::condition_variable changed_;
};

}  // namespace vmmref
