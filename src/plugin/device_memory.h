#pragma once

#include <functional>
#include <map>
#include <memory>
#include <shared_mutex>
#include <thread>
#include <utility>
#include <vector>

#include "plugin/graph_pool.h"
#include "vmmref/allocator.h"

namespace vmmref::plugin {

/// c10::MempoolId_t.
using PoolId = std::pair<unsigned long long, unsigned long long>;

/// One device of an Allocator, made safe for graph capture. Thread-safe.
///
/// Invariant: while a capture is open the allocator has no unfinished free, so it has no reason to
/// record on, query or wait for any stream. The first capture waits for those that there are, and
/// later frees are withheld.
class DeviceMemory {
 public:
  DeviceMemory(Allocator& allocator, Driver& driver, int device, Bytes alignment_bytes)
      : allocator_(allocator), driver_(driver), device_(device), alignment_(alignment_bytes) {}

  /// For a stream that is not capturing.
  Expected<Address> allocate(Bytes bytes, Stream stream);
  /// For one that is. Refused unless an open capture claims the stream.
  Expected<Address> allocate_captured(Bytes bytes, Stream stream);
  /// For a pool that no graph uses, whose idle memory may thus make room for its own requests.
  /// Creates it, with one user, if need be.
  Expected<Address> allocate_in(PoolId pool, Bytes bytes, Stream stream);
  Status free(Address address);
  /// Says whether a live block of this device holds the address.
  bool record_stream(Address address, Stream stream);
  bool is_pooled(Address address);
  /// Does nothing while a capture is open.
  Status trim();
  Status wait_for_frees();
  /// What the graphs' pools have free, which to the allocator is allocated.
  FreeBlocks free_in_pools();
  /// Adds what a live block of the allocator is to the application: itself, or a pool's pieces.
  void list_live(Address address, Bytes bytes, std::vector<vmmref_block>& blocks);

  /// Comes before the stream begins to capture, and adds a user to the pool.
  Status begin_capture(PoolId pool, std::function<bool(Stream)> claims);
  void end_capture(PoolId pool);
  /// Ends the captures that this thread began, which have failed, and releases their pools.
  void abandon_captures();
  /// Takes a user away. A pool with none gives its memory back at the next trim, capture or OOM.
  void release_pool(PoolId pool);

 private:
  struct Pool {
    GraphPool memory;
    int users = 0;
    /// Users that we took away, and that PyTorch may yet release.
    int abandoned = 0;
    /// Blocks from elsewhere that were freed during a capture, and that its graph may still use.
    /// Captures that were open together share them.
    std::vector<std::shared_ptr<const Address>> withheld;
  };
  struct Capture {
    PoolId pool;
    std::function<bool(Stream)> claims;
    std::thread::id thread;
  };

  // These need the lock; those that are not const, exclusively.
  const Pool* holder_of(Address address) const;
  bool can_collect() const;
  bool can_relieve(const Status& failure) const;
  /// A new chunk is on `chunk_stream`. For a graph that is the legacy stream, since the one that
  /// captured may be gone before the chunk is freed.
  Expected<Address> take(Pool& pool, Bytes bytes, Stream stream, Stream chunk_stream);
  Status free_now(Address address);
  Status wait_for_device();
  void give_back_idle(Pool& pool);
  Status collect();
  Status trim_now();

  Allocator& allocator_;
  Driver& driver_;
  const int device_;
  const Bytes alignment_;
  /// Ordinary calls share it, so none is half done when a capture opens.
  std::shared_mutex mutex_;
  std::map<PoolId, Pool> pools_;
  std::vector<Capture> captures_;
};

}  // namespace vmmref::plugin
