#pragma once

#include <atomic>
#include <set>

#include "allocator/heap.h"

namespace vmmref {

using core::Heap, core::Id;

/// One device's heap, its lock, and what is tried before a request fails. Each function expects
/// the lock to be held, and those that take it may release it for a while.
class DeviceAllocator {
 public:
  using Lock = std::unique_lock<std::mutex>;
  using All = std::vector<std::unique_ptr<DeviceAllocator>>;

  DeviceAllocator(const Context& context, const Callbacks& callbacks, const All& all)
      : heap{context}, callbacks_(callbacks), all_(all) {}
  ~DeviceAllocator();

  /// Opens the device if need be, and fails if it is lost.
  Status prepare() {
    if (heap.is_open && !heap.context.loss) [[likely]]
      return {};
    return status(heap.context.loss ? Outcome{} : heap.open());
  }
  Status status(const Outcome& outcome) const;
  Status invalid(const std::string& what) const;
  void tell(FinishedCall::Kind kind, Stream stream = Stream::legacy, Address address = 0,
            std::uint64_t handle = 0, Bytes bytes = 0) const {
    if (callbacks_.on_call) [[unlikely]]
      callbacks_.on_call({kind, heap.context.device, stream, address, handle, bytes});
  }
  void wake_waiters() {
    ++openings_;
    if (waiters_ != 0) changed_.notify_all();
  }

  /// Climbs again after the callback and after each free by another thread, until the deadline.
  Status allocate_slowly(Lock& lock, const PlannedRequest& planned, Id& id);
  /// Waits until the heap has no pending frees, or `enough` says so after a wait.
  Outcome drain(Lock& lock, const std::function<bool()>& enough = {});
  /// Compacts pools [first, last), and publishes the moves however that ends.
  Outcome compact(std::size_t first, std::size_t last, std::vector<Move>& moves);
  Status retire(Lock& lock, Stream stream);
  Expected<bool> fits(Lock& lock, std::span<const PlannedRequest> batch);

  std::mutex mutex;
  /// Only the first device's is used: the requests, on any, that are short of addresses.
  std::atomic<int> starved = 0;
  Heap heap;

 private:
  /// What one climb of the ladder came to.
  struct Attempt {
    Outcome outcome{};
    Id id = 0;
    /// The most memory that the last rung could get.
    Bytes obtained_bytes = 0;
  };

  Attempt climb(Lock& lock, Heap& on, const PlannedRequest& planned);
  Outcome wait_for(Lock& lock, Stream stream, bool lets_others_in);
  bool free_addresses(Lock& lock, const Outcome& outcome);
  void publish(std::vector<Move>& steps);
  OomReport make_report(const Request& request, const Attempt& attempt, OomReport::Tried tried);

  const Callbacks& callbacks_;
  const All& all_;
  /// Counts what may have made room: frees, unpins, trims, moves, and requests that were served,
  /// which may leave backed space over. A waiter compares it with its
  /// value at the last attempt, so that one which lands before the wait begins is not missed.
  std::uint64_t openings_ = 0;
  int waiters_ = 0;
  /// The streams that threads are waiting for without the lock, and which must outlive those waits.
  std::multiset<Stream> awaited_;
  /// Signalled when either of the two changes.
  std::condition_variable changed_;
};

}  // namespace vmmref
