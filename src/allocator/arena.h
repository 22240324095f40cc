#pragma once

#include <map>
#include <set>
#include <vector>

#include "allocator/fences.h"
#include "allocator/pages.h"
#include "vmmref/snapshot.h"

namespace vmmref {

/// Placement in one pool. It deals in offsets, and knows nothing of the driver or of backing.
///
/// Invariants: the blocks tile [begin, end); no two mergeable blocks touch; the index has one entry
/// for each block that is not live. Only list() and unlist() write to the index, and every change
/// to a block goes through them, so that there is nothing to rebuild after a compaction.
class Arena {
 public:
  using Blocks = std::map<Bytes, Block>;

  struct Rules {
    PageSize page;
    Bytes padding_bytes = 0;
    Bytes min_split_bytes = 0;
  };
  /// Where a request would go, and where the arena would then end.
  struct Spot {
    Span span;
    Bytes arena_end = 0;
  };

  /// `room` is what the arena may grow to.
  Arena(Span room, const Rules& rules) : room_(room), end_(room.begin), rules_(rules) {}

  Span room() const { return room_; }
  Bytes end() const { return end_; }
  const Blocks& blocks() const { return blocks_; }
  bool has_live(Span span) const;

  /// The smallest block that the stream may use, and the lowest of those; failing that, the tail.
  /// The spot may lie beyond the room.
  Spot find(Bytes size, Stream stream) const;
  /// Where the arena must end for `size` bytes to start at `offset`.
  Bytes end_for(Bytes offset, Bytes size) const;
  Block& take(const Spot& spot, Stream stream);
  /// The block that holds `offset`, or null.
  Block* block_at(Bytes offset);
  void free(Bytes offset, Ticket ticket);
  /// Brings pending and held blocks up to date with the streams' progress.
  void settle(const Fences& fences);

  /// Gives a live block a new place in clean space, which may overlap the old one.
  void relocate(Bytes from, Bytes to);
  /// Adds clean space at the tail, or takes it away.
  void grow(Bytes new_end);
  void shrink(Bytes new_end);

  /// Calls `visit(pages)` with the pages inside each clean block, largest first, while it says
  /// true.
  template <class Visit>
  void for_each_unused(Visit&& visit) const {
    auto entry = std::make_reverse_iterator(index_.lower_bound({Block::State::pending}));
    for (; entry != index_.rend() && entry->size >= rules_.page.bytes; ++entry) {
      if (!visit(rules_.page.within({entry->offset, entry->offset + entry->size}))) return;
    }
  }

  void describe(Snapshot::Pool& pool) const;

 private:
  using Entry = Snapshot::IndexEntry;

  void list(const Block& block);
  void unlist(const Block& block);
  /// Merges a block that is not in the index with its neighbours, left first, and lists the result.
  void merge_and_list(Blocks::iterator block);
  /// Cuts the span out of the free block around it, as a block that is not in the index.
  Block& carve(Span span);

  Span room_;
  Bytes end_;
  Rules rules_;
  Blocks blocks_;
  std::set<Entry> index_;
};

}  // namespace vmmref
