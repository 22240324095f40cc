#pragma once

#include <optional>
#include <vector>

#include "allocator/fences.h"
#include "allocator/free_index.h"
#include "allocator/pages.h"
#include "vmmref/snapshot.h"

namespace vmmref {

/// Placement in one pool. It deals in offsets, and knows nothing of the driver or of backing.
///
/// Invariants: the blocks tile [begin, end); no two mergeable blocks touch; the index has one entry
/// for each block that is not live. A block leaves the index before any change to it and comes back
/// after, so that there is nothing to rebuild after a compaction. Each shortcut leads to a live
/// block.
class Arena {
 public:
  struct Rules {
    PageSize page;
    Bytes padding_bytes = 0;
    Bytes min_split_bytes = 0;
  };
  /// Where a request would go, and where the arena would then end.
  struct Spot {
    Span span;
    Bytes arena_end = 0;
    /// The free block that holds all of it, unless the arena must grow.
    std::optional<Blocks::iterator> hole{};
  };

  /// `room` is what the arena may grow to.
  Arena(Span room, const Rules& rules) : room_(room), end_(room.begin), rules_(rules) {}
  Arena(const Arena& other);
  Arena(Arena&&) = default;
  Arena& operator=(Arena&&) = default;

  Span room() const { return room_; }
  Bytes end() const { return end_; }
  const Blocks& blocks() const { return blocks_; }
  bool has_live(Span span) const;
  bool is_all_clean() const {
    return blocks_.empty() ||
           (blocks_.size() == 1 && blocks_.begin()->second.state == Block::State::clean);
  }

  /// The smallest block that the stream may use, and the lowest of those; failing that, the tail.
  /// The spot may lie beyond the room.
  Spot find(Bytes size, Stream stream) const;
  /// Where the arena must end for `size` bytes to start at `offset`.
  Bytes end_for(Bytes offset, Bytes size) const;
  /// The arena must not have changed since the spot was found.
  Block& take(const Spot& spot, Stream stream);
  /// The block that holds `offset`, or null.
  Block* block_at(Bytes offset);
  void free(Bytes offset, Ticket ticket);
  /// Brings pending and held blocks up to date with the streams' progress.
  void settle(const Fences& fences);
  /// For a stream that has no pending block, and will not be seen again.
  void forget(Stream stream) { index_.forget(stream); }

  /// Gives a live block a new place in clean space, which may overlap the old one.
  void relocate(Bytes from, Bytes to);
  /// Adds clean space at the tail, or takes it away.
  void grow(Bytes new_end);
  void shrink(Bytes new_end);

  /// Calls `visit(pages)` with the pages inside each clean block, largest first, while it says
  /// true.
  template <class Visit>
  void for_each_unused(Visit&& visit) const {
    index_.for_each_clean([&](const Block& block) {
      return block.size >= rules_.page.bytes &&
             visit(rules_.page.within({block.offset, block.end()}));
    });
  }

  void describe(Snapshot::Pool& pool) const;

 private:
  /// Spares most frees the search for their block.
  struct Shortcut {
    Bytes offset = ~Bytes{0};
    Blocks::iterator block{};
  };

  Shortcut& shortcut_for(Bytes offset);
  void add_shortcut(Blocks::iterator block);
  void drop_shortcut(Bytes offset) { shortcut_for(offset) = {}; }
  /// The block that holds the offset, which must lie in the arena.
  Blocks::iterator holder_of(Bytes offset);
  /// Adds a block just before `next`, in the state of `like`. It is not in the index.
  Blocks::iterator insert(Blocks::iterator next, Span span, const Block& like = {});
  /// Merges a block that is not in the index with its neighbours, left first, and lists the result.
  void merge_and_list(Blocks::iterator block);
  /// Cuts the span out of the free block around it, as a block that is not in the index.
  Blocks::iterator carve(Blocks::iterator hole, Span span);

  Span room_;
  Bytes end_;
  Rules rules_;
  Blocks blocks_;
  SpareNodes<Blocks> spares_;
  FreeIndex index_;
  /// By a hash of the offset, and the latest wins. A power of two, and several for each block.
  std::vector<Shortcut> shortcuts_ = std::vector<Shortcut>(16);
};

}  // namespace vmmref
