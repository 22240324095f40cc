#pragma once

#include <span>

#include "allocator/lanes.h"
#include "vmmref/allocator.h"

namespace vmmref::core {

/// Placement on one device. It deals in offsets, and knows nothing of the driver or of backing.
/// After prepare(), nothing but find() takes host memory.
///
/// Invariants: the blocks of a pool tile its arena; no two mergeable blocks touch; each block that
/// is not live is in the one index that its state names. A block leaves the index before any change
/// to it and comes back after, so that there is nothing to rebuild after a compaction.
///
/// An island is clean space of a page or more that has merged into a pending block. Other streams
/// take it rather than grow the arena, so a tiny free cannot cost them a large block.
class Layout {
 public:
  struct Pool {
    Shelf clean, bare, islands;
    Bytes live_bytes = 0;
    /// Whether compaction has nothing left to do here.
    bool is_packed = false;
  };
  /// Where a request would go, and where the arena would then end.
  struct Spot {
    std::size_t pool = 0;
    Span span{};
    Bytes arena_end = 0;
    /// The block in which it begins, or the pool's post; and the island in that block, if any.
    Id hole = 0;
    Id island = 0;
  };

  Bytes begin(std::size_t pool) const { return pool * room_bytes; }
  Bytes end(std::size_t pool) const { return blocks[Blocks::post(pool)].offset; }
  /// Gives each pool, which must be empty, this many addresses.
  void set_room(Bytes bytes) { room_bytes = blocks[Blocks::post(1)].offset = bytes; }
  /// Where the arena must end for a growth to reach this offset.
  Bytes end_for(std::size_t pool, Bytes offset) const {
    return std::min(begin(pool + 1), round_up(offset + padding_bytes, page.bytes));
  }
  /// A block together with its free neighbours.
  Span surroundings(Id id) const;

  Lane& prepare(Stream stream) {
    blocks.reserve(blocks.nodes.size() + 8);
    return lanes.open(stream);
  }
  /// The smallest block that the stream may use, and the lowest of those; or else such an island;
  /// or else the tail, which may lie beyond the room. A `whole` growth is by the request's size.
  Spot find(std::size_t pool, Bytes size, const Lane& lane, bool whole = false);
  /// Nothing may have changed since the spot was found.
  Id take(const Spot& spot, const Request& request, std::uint64_t handle);
  /// Makes a block that is in no index live; and the other way round.
  void occupy(Id id, const Request& request, std::uint64_t handle);
  void release(Id id);
  void free(Id id);
  void set_pins(Id id, std::uint64_t pins);
  /// Notes how far these streams have come, and brings the blocks that wait for them up to date.
  void settle(std::span<const Progress> streams);

  /// Gives a live block a new place in clean space, which may overlap the old one. The place is
  /// sought from `near`, which is another live block.
  void relocate(Id id, Bytes to, Id near);
  /// Adds clean space at the tail, or takes it away.
  void resize(std::size_t pool, Bytes new_end);
  void mark_bare(Id id, bool is_bare);

  /// Calls `action` with the shelf or tree that the block belongs in.
  auto with_index(Id id, auto&& action) {
    const Node& node = blocks[id];
    Pool& pool = pools[node.pool];
    if (node.state == Block::State::clean) return action(node.is_bare ? pool.bare : pool.clean);
    Lane& lane = lanes.busy.at(node.awaited());
    return node.state == Block::State::held ? action(lane.held) : action(lane.pending[node.pool]);
  }
  void for_each_index(auto&& visit) const {
    const auto each = [&](const auto&... index) { (visit(index), ...); };
    for (const Pool& pool : pools) each(pool.clean, pool.bare);
    lanes.for_each([&](const Lane& lane) { each(lane.pending[0], lane.pending[1], lane.held); });
  }

  PageSize page;
  Bytes padding_bytes = 0, min_split_bytes = 0, room_bytes = 0;
  Blocks blocks{};
  Lanes lanes{};
  std::array<Pool, 2> pools{};
  /// The islands again, by address. They are in no list or table, so this tree has those links.
  Tree<by_end, &Node::passed, &Node::chain, &Node::prev, &Node::next> islands{};
  /// The size of the blocks that can move.
  Bytes movable_bytes = 0;
  std::size_t live_blocks = 0;

 private:
  void list(Id id, bool is_bare = false);
  void unlist(Id id);
  /// These take blocks that are in no index. Cuts off the part from `at` on, in the same state.
  Id split(Id id, Bytes at);
  /// Cuts the span out, and lists what is left on either side.
  Id carve(Id id, Span span);
  Id join(Id left, Id right);
  /// Merges the block with its neighbours, left first, and lists the result.
  Id merge_and_list(Id id, bool only_clean = false);
  bool advance(Id id);
  void add_island(std::size_t pool, Span span);
  Span drop_island(Id id);
  /// No island may reach into the span from below.
  void drop_islands(std::size_t pool, Span span);
};

}  // namespace vmmref::core
