#include "allocator/layout.h"

namespace vmmref::core {
namespace {

using State = Block::State;

bool is_usable(const Block& block, Stream stream) {
  return block.state == State::clean || (block.state == State::pending && block.stream == stream);
}

}  // namespace

void Layout::list(Id id, bool is_bare) {
  blocks[id].is_bare = is_bare;
  with_index(id, [&](auto& index) { index.add(blocks, id); });
}

void Layout::unlist(Id id) {
  with_index(id, [&](auto& index) { index.remove(blocks, id); });
}

void Layout::mark_bare(Id id, bool is_bare) {
  unlist(id);
  list(id, is_bare);
}

void Layout::add_island(std::size_t pool, Span span) {
  const Id id = blocks.make(pool, span);
  islands.add(blocks, id);
  pools[pool].islands.add(blocks, id);
}

Span Layout::drop_island(Id id) {
  islands.remove(blocks, id);
  pools[blocks[id].pool].islands.remove(blocks, id);
  blocks.recycle(id);
  return blocks[id].span();
}

void Layout::drop_islands(std::size_t pool, Span span) {
  for (Id id = 0;
       (id = islands.find(blocks, {span.begin, 1})) != 0 && blocks[id].offset < span.end;) {
    if (const Bytes end = drop_island(id).end; end > span.end) add_island(pool, {span.end, end});
  }
}

Id Layout::split(Id id, Bytes at) {
  Node& lower = blocks[id];
  const Id upper = blocks.link(blocks.make(lower.pool, {at, lower.end()}), lower.next);
  blocks[upper].state = lower.state;
  blocks[upper].stream = lower.stream;
  blocks[upper].ticket = lower.ticket;
  lower.size = at - lower.offset;
  return upper;
}

Id Layout::carve(Id id, Span span) {
  if (span.end < blocks[id].end()) list(split(id, span.end));
  if (span.begin == blocks[id].offset) return id;
  const Id upper = split(id, span.begin);
  list(id);
  return upper;
}

Id Layout::join(Id left, Id right) {
  Node& low = blocks[left];
  const Node& high = blocks[right];
  const Bytes seam = high.offset;
  const Span clean =
      low.state == high.state ? Span{} : (low.state == State::clean ? low : high).span();
  // The whole is as restricted as its most restricted part.
  low.size += high.size;
  low.ticket = std::max(low.ticket, high.ticket);
  if (high.state == State::pending)
    std::tie(low.state, low.stream) = std::tie(high.state, high.stream);
  blocks.recycle(blocks.unlink(right));
  if (clean.size() >= page.bytes) add_island(low.pool, clean);
  const Id below = islands.find(blocks, {seam, 0});
  if (below == 0 || blocks[below].end() != seam) [[likely]]
    return left;
  if (const Id above = islands.find(blocks, {seam, 1});
      above != 0 && blocks[above].offset == seam) {
    add_island(low.pool, {drop_island(below).begin, drop_island(above).end});
  }
  return left;
}

Id Layout::merge_and_list(Id id, bool only_clean) {
  const auto absorbs = [&](Id other) {
    const Node& node = blocks[id];
    const bool mergeable =
        only_clean ? node.state == State::clean && blocks[other].state == State::clean
        : node.state == State::clean
            ? blocks[other].is_free()
            : node.state == State::pending && is_usable(blocks[other], node.stream);
    if (mergeable) unlist(other);
    return mergeable;
  };
  if (absorbs(blocks[id].prev)) id = join(blocks[id].prev, id);
  while (absorbs(blocks[id].next)) join(id, blocks[id].next);
  list(id);
  return id;
}

Span Layout::surroundings(Id id) const {
  const Node &node = blocks[id], &prev = blocks[node.prev], &next = blocks[node.next];
  return {(prev.is_free() ? prev : node).offset, (next.is_free() ? next : node).end()};
}

Layout::Spot Layout::find(std::size_t pool, Bytes size, const Lane& lane, bool whole) {
  Spot spot{pool, {}, end(pool)};
  for (const Shelf* shelf :
       {&lane.pending[pool], &std::as_const(pools[pool].clean), &std::as_const(pools[pool].bare)}) {
    const Id id = shelf->find(blocks, {size, 0});
    if (id != 0 && (spot.hole == 0 || by_size(blocks[id]) < by_size(blocks[spot.hole])))
      spot.hole = id;
  }
  if (spot.hole != 0) [[likely]] {
    spot.span = blocks[spot.hole].span();
  } else if (spot.island = pools[pool].islands.find(blocks, {size, 0}); spot.island != 0) {
    spot.span = blocks[spot.island].span();
    spot.hole = blocks.holder(spot.span.begin);
  } else {
    const Id post = Blocks::post(pool), last = blocks[post].prev;
    const bool extends = is_usable(blocks[last], lane.stream);
    const Id shore = extends ? 0 : islands.find(blocks, {end(pool), 0});
    if (shore != 0 && blocks[shore].pool == pool) spot.island = shore;
    spot.hole = extends || spot.island != 0 ? last : post;
    const Bytes offset = blocks[spot.island != 0 ? spot.island : spot.hole].offset;
    spot.arena_end = end_for(pool, (whole ? end(pool) : offset) + size);
    spot.span = {offset, std::max(spot.arena_end, offset + size)};
  }
  if (spot.span.size() - size >= min_split_bytes) spot.span.end = spot.span.begin + size;
  return spot;
}

Id Layout::take(const Spot& spot, const Request& request, std::uint64_t handle) {
  const Id post = Blocks::post(spot.pool);
  Id id = spot.hole;
  if (id == post) {
    id = blocks.link(blocks.make(spot.pool, blocks[post].span()), post);
  } else {
    unlist(id);
  }
  if (spot.island != 0) id = carve(id, drop_island(spot.island));
  if (spot.island != 0 || spot.arena_end != end(spot.pool)) [[unlikely]] {
    // Whatever the request leaves of this block has no work on it.
    Blocks::make_clean(blocks[id]);
    blocks[id].size += spot.arena_end - std::exchange(blocks[post].offset, spot.arena_end);
  }
  drop_islands(spot.pool, spot.span);
  const Id rest = spot.span.end < blocks[id].end() ? split(id, spot.span.end) : 0;
  occupy(id, request, handle);
  if (rest != 0) merge_and_list(rest);
  return id;
}

void Layout::occupy(Id id, const Request& request, std::uint64_t handle) {
  Node& node = blocks[id];
  node.state = State::live;
  node.stream = request.stream;
  node.ticket = lanes.era;
  node.requested_bytes = request.bytes;
  node.handle = handle;
  blocks.enter(id);
  ++live_blocks;
  pools[node.pool].live_bytes += node.size;
  if (node.can_move()) movable_bytes += node.size;
  pools[node.pool].is_packed = false;
}

void Layout::release(Id id) {
  Node& node = blocks[id];
  blocks.entry(node.handle, node.offset) = node.chain;
  --live_blocks;
  pools[node.pool].live_bytes -= node.size;
  if (node.can_move()) movable_bytes -= node.size;
  pools[node.pool].is_packed = false;
  node.requested_bytes = node.handle = node.pins = 0;
  node.state = State::held;
}

void Layout::set_pins(Id id, std::uint64_t pins) {
  Node& node = blocks[id];
  if (node.can_move()) movable_bytes -= node.size;
  node.pins = pins;
  if (node.can_move()) movable_bytes += node.size;
  pools[node.pool].is_packed = false;
}

void Layout::free(Id id) {
  Node& node = blocks[id];
  blocks.prefetch(node.prev);
  blocks.prefetch(node.next);
  lanes.refresh(node);
  release(id);
  node.ticket = ++lanes.last_ticket;
  lanes.note_free(node.stream);
  for (const Stream stream : node.other_streams) lanes.note_free(stream);
  if (node.other_streams.empty()) node.state = State::pending;
  merge_and_list(id);
}

/// Gives a pending or held block the state that it has reached, and says whether that is a new one.
bool Layout::advance(Id id) {
  Node& node = blocks[id];
  const auto has_passed = [&](Stream stream) { return lanes.has_passed(stream, node.ticket); };
  std::vector<Stream>& others = node.other_streams;
  if (!has_passed(node.awaited())) return false;
  unlist(id);
  while (node.passed < others.size() && has_passed(others[node.passed])) ++node.passed;
  if (node.passed == others.size()) {
    others.clear();
    node.passed = 0;
    node.state = State::pending;
    if (has_passed(node.stream)) {
      drop_islands(node.pool, node.span());
      Blocks::make_clean(node);
    }
  }
  list(id);
  return node.state != State::held;
}

void Layout::settle(std::span<const Progress> streams) {
  std::vector<Id>& ids = blocks.scratch;
  ids.clear();
  const auto note = [&](Id id) { ids.push_back(id); };
  for (const Progress& progress : streams) {
    if (lanes.has_passed(progress.stream, progress.finished)) continue;
    Lane& lane = lanes.busy.at(progress.stream);
    lane.finished = std::min(progress.finished, lane.freed);
    for (const Shelf& shelf : lane.pending) for_each(shelf, blocks, note);
    for_each(lane.held, blocks, note);
  }
  // All states change before any merge, or a block could be absorbed by a neighbour that is itself
  // about to become clean. Clean blocks join first, so that an island is as large as it can be.
  std::erase_if(ids, [&](Id id) { return !advance(id); });
  std::erase_if(ids, [&](Id id) { return surroundings(id).size() == blocks[id].size; });
  std::sort(ids.begin(), ids.end(),
            [&](Id a, Id b) { return blocks[a].offset < blocks[b].offset; });
  for (const bool only_clean : {true, false}) {
    for (Id& id : ids) {
      if (!blocks[id].is_block) continue;
      unlist(id);
      id = merge_and_list(id, only_clean);
    }
  }
  for (const Progress& progress : streams) {
    const auto it = lanes.busy.find(progress.stream);
    if (it != lanes.busy.end() && it->second.finished == it->second.freed)
      lanes.idle.insert(lanes.busy.extract(it));
  }
}

void Layout::relocate(Id id, Bytes to, Id near) {
  Node& node = blocks[id];
  if (const Id hole = node.prev; blocks[hole].is_free() && blocks[hole].offset == to) [[likely]] {
    // The block and the hole below it change places.
    unlist(hole);
    node.offset = to;
    blocks[hole].offset = node.end();
    merge_and_list(blocks.link(blocks.unlink(hole), node.next));
    return;
  }
  const Id gap = blocks.link(blocks.make(node.pool, node.span()), id);
  blocks.unlink(id);
  merge_and_list(gap);
  while (blocks[near].offset > to) near = blocks[near].prev;
  while (blocks[near].end() <= to) near = blocks[near].next;
  unlist(near);
  node.offset = to;
  const Id place = carve(near, node.span());
  blocks.link(id, place);
  blocks.recycle(blocks.unlink(place));
}

void Layout::resize(std::size_t pool, Bytes new_end) {
  const Id post = Blocks::post(pool), last = blocks[post].prev;
  const Bytes old_end = std::exchange(blocks[post].offset, new_end);
  if (new_end > old_end) {
    merge_and_list(blocks.link(blocks.make(pool, {old_end, new_end}), post));
  } else {
    unlist(last);
    blocks.recycle(blocks.unlink(carve(last, {new_end, old_end})));
  }
}

}  // namespace vmmref::core
