#pragma once

#include "allocator/backing.h"
#include "allocator/layout.h"

namespace vmmref::core {

/// Where placement meets backing: a device's pools, side by side in one reservation. A heap makes
/// single attempts, and waits for no other thread. A copy of it serves as a dry run.
///
/// Invariant: every page that a live or held block touches is backed, and every backed page lies in
/// an arena. A backed page inside a clean block is idle.
///
/// On the system path the one pool has gaps and no pages, and offsets are addresses. cuMemFree
/// waits for the device, so a free needs no ticket.
class Heap {
 public:
  enum class Source { create_only, create_then_idle, idle_then_create };

  /// Opens the device, and pre-allocates.
  Outcome open();
  std::size_t pool_count() const { return context.config.small_pool_threshold_bytes != 0 ? 2 : 1; }
  std::size_t pool_for(const Request& request) const;
  Bytes size_for(const Request& request) const {
    const Bytes mask = context.config.alignment_bytes - 1;
    return (std::min(request.bytes, kLargestSize) + mask) & ~mask;
  }
  /// cuMemAlloc aligns to 256 bytes, and any more is paid for.
  Bytes raw_size(Bytes size) const {
    return size + std::max<Bytes>(context.config.alignment_bytes, 256) - 256;
  }
  /// Paddle's growth, which cannot remap, gets all of its pages or fails.
  bool grows_as_paddle() const { return context.config.paddle_rules && !context.config.remap; }
  Address address(Id id) const { return backing.base + layout.blocks[id].offset; }
  /// The live block that holds the address, if any.
  Id holder(Address address);

  /// An attempt that makes no driver call.
  Id take_cached(const PlannedRequest& planned);
  Outcome take(const PlannedRequest& planned, bool compacted, Id& id);
  void free(Id id);
  /// Learns, without waiting, which frees have finished. A call that fails only teaches nothing.
  void reap();
  /// The stream has been waited for, and is about to be destroyed.
  void retire(Stream stream);

  Outcome reserve();
  /// Makes sure that all of the pages are backed. If it cannot, it takes no idle page, but keeps
  /// the handles that it created as spares for the next attempt.
  Outcome provide(Pages pages, Source source);
  /// Takes memory from the driver for a dry run, to be given back by tidy(): pages until `bytes`
  /// are reserved, or on the system path one block of that size.
  Outcome obtain(Bytes bytes);
  /// Slides each movable block of pools [first, last) down to the end of the one before it,
  /// stepping over pinned blocks until it fits. A block whose new place cannot be backed stays. No
  /// free may be pending. `steps` gets each move, also on failure. The outcome is no_addresses if
  /// the only trouble was that a block stayed for lack of addresses.
  Outcome compact(std::size_t first, std::size_t last, std::vector<Move>& steps);
  /// Gives back what earlier calls left over.
  Outcome tidy();
  /// No free may be pending.
  Outcome trim();
  /// Gives back everything. No work may be pending.
  void close();

  /// These only look.
  OomReport report(const Request& request) const;
  void describe(Snapshot& out);
  Status validate();

  Context context;
  Layout layout{};
  Backing backing{};
  bool is_open = false;
  bool is_system = false;
  /// Whether the driver would not give all the addresses that were wanted.
  bool is_cramped = false;
  /// The system path's blocks that are yet to be given back.
  std::vector<Id> unreturned{};

 private:
  Id commit(Id id);
  std::vector<Pages> find_idle(std::uint64_t wanted, Pages keep);
  Outcome destroy_event(Lane& lane);
};

}  // namespace vmmref::core
