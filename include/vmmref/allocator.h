// The reference allocator for CUDA virtual memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "vmmref/config.h"
#include "vmmref/driver.h"
#include "vmmref/snapshot.h"
#include "vmmref/stats.h"
#include "vmmref/status.h"

namespace vmmref {

struct Request {
  Bytes bytes = 0;
  /// The block may be used on this stream at once, and freed while work on it is still queued.
  /// Not Stream::per_thread, which does not name one stream.
  Stream stream = Stream::legacy;
  int device = 0;
};

/// A movable allocation. The id is 0 for one of no bytes; no other is used twice in a process.
struct Handle {
  std::uint64_t id = 0;
  int device = 0;

  bool operator==(const Handle&) const = default;
};

/// What a compaction did to one block.
struct Move {
  Handle handle;
  Address from = 0;
  Address to = 0;
  Bytes bytes = 0;
};

struct PlannedRequest {
  Request request;
  bool movable = false;
};

/// A call that has had its effect. What does not concern its kind is zero.
struct FinishedCall {
  enum class Kind : std::uint8_t {
    allocate,
    out_of_memory,
    free,
    pin,
    unpin,
    record_stream,
    retire_stream,
    trim,
    compact,
    reset_peaks,
    take_snapshot,
  };
  Kind kind = Kind::allocate;
  int device = 0;
  Stream stream = Stream::legacy;
  /// Of the block's start.
  Address address = 0;
  std::uint64_t handle = 0;
  /// As requested.
  Bytes bytes = 0;
};

struct Callbacks {
  /// Called when a request is about to fail, with no lock held. It may free memory, here or
  /// elsewhere. The request is then tried again, and this is called again only if less is allocated
  /// than at its last call. A request made from inside it does not call it.
  std::function<void(const OomReport&)> on_oom{};
  /// Called after each compaction that moved something, before any other thread can use the
  /// device's allocator. It must not throw or call the allocator.
  std::function<void(std::span<const Move>)> on_moves{};
  /// Called as each call ends, under the same rules as on_moves, so a device's calls come in their
  /// true order. Not for a wrong argument or a request for 0 bytes. Recorder is built on it.
  std::function<void(const FinishedCall&)> on_call{};
};

class DeviceAllocator;

/// Thread-safe, with one lock for each device. No call changes the current device or context.
/// If the host runs out of memory, a call throws std::bad_alloc and the allocator stays valid: a
/// request has then taken no block, moves have been reported, and a free never throws.
class Allocator {
 public:
  /// Configured by VMMREF_ALLOC_CONF. Both constructors throw std::invalid_argument on a wrong
  /// setting and touch no device. The driver must outlive the allocator.
  explicit Allocator(Driver& driver);
  Allocator(Driver& driver, const Config& config, Callbacks callbacks = {});
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  /// Waits for the devices, and gives everything back, live blocks included.
  ~Allocator();

  /// Opens and pre-allocates now; otherwise the device's first request does.
  Status open(int device = 0);

  /// A pinned block: it never moves. A request for 0 bytes gives address 0.
  Expected<Address> allocate(const Request& request);
  /// A block whose address holds until the next compaction, or while it is pinned. Any request on
  /// the device may compact, so where other threads allocate, pin a block while queueing work on
  /// it.
  Expected<Handle> allocate_movable(const Request& request);

  /// Stream-ordered, and in the pool makes no driver call. Fails only on a wrong argument.
  Status free(Address address, int device = 0);
  Status free(Handle handle);

  Expected<Address> address(Handle handle) const;
  /// Pins are counted.
  Expected<Address> pin(Handle handle);
  Status unpin(Handle handle);

  /// Declares that the block which holds `address` is also used on `stream`. Once freed, it is not
  /// reused before that stream's work has finished.
  Status record_stream(Address address, Stream stream, int device = 0);
  /// Waits for the stream and forgets it; its live blocks pass to the legacy stream, which itself
  /// is only waited for. Call this before destroying a stream that the allocator has been given.
  /// Otherwise it may still record on it; and if the driver refuses that, waits for the device.
  Status retire_stream(Stream stream, int device = 0);

  /// Waits for the device, then slides movable blocks down. Moves made before a failure stand, and
  /// are reported to Callbacks::on_moves.
  Expected<std::vector<Move>> compact(int device = 0);
  /// Waits for pending frees, and gives back every page that no live block touches.
  Status trim(int device = 0);

  /// Whether the requests, made now and in order, would all succeed without the OOM callback or a
  /// wait for other threads. It waits for pending frees and moves nothing. To be exact it asks the
  /// driver for the memory that the requests would need, and gives it back.
  Expected<bool> fits(std::span<const PlannedRequest> batch);

  /// Recomputes all that the device's books store twice, in time that grows with the blocks. A
  /// flaw gives Status::Code::corrupt, and a message that begins with the invariant's name.
  Status validate(int device = 0) const;

  /// These three throw std::out_of_range for a device that does not exist.
  Stats stats(int device = 0) const;
  void reset_peaks(int device = 0);
  /// Overwrites `snapshot`, reusing its storage.
  void take_snapshot(Snapshot& snapshot, int device = 0) const;

 private:
  /// Calls `action` with the device's allocator and its lock, or fails if there is no such device.
  template <class Action>
  auto on(int device, Action&& action) const;

  Config config_;
  Callbacks callbacks_;
  std::vector<std::unique_ptr<DeviceAllocator>> devices_;
};

}  // namespace vmmref
