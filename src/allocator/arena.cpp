#include "allocator/arena.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

namespace vmmref {
namespace {

using State = Block::State;

bool is_usable(const Block& block, Stream stream) {
  return block.state == State::clean || (block.state == State::pending && block.stream == stream);
}

bool can_merge(const Block& left, const Block& right) {
  return left.state == State::clean ? right.is_free()
                                    : left.state == State::pending && is_usable(right, left.stream);
}

/// The whole is as restricted as its most restricted part.
void absorb(Block& left, const Block& right) {
  left.size += right.size;
  if (right.state != State::pending) return;
  left.state = State::pending;
  left.stream = right.stream;
  left.ticket = std::max(left.ticket, right.ticket);
}

/// The state that a pending or held block has reached.
State state_now(const Block& block, const Fences& fences) {
  for (const Stream stream : block.other_streams) {
    if (!fences.has_passed(stream, block.ticket)) return State::held;
  }
  return fences.has_passed(block.stream, block.ticket) ? State::clean : State::pending;
}

}  // namespace

Arena::Arena(const Arena& other)
    : room_(other.room_), end_(other.end_), rules_(other.rules_), blocks_(other.blocks_) {
  for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
    if (!block->second.is_live()) index_.add(block);
  }
}

Arena::Shortcut& Arena::shortcut_for(Bytes offset) {
  // Fibonacci hashing: the top bits of the product depend on all of the offset.
  return shortcuts_[offset * 0x9e3779b97f4a7c15 >> std::countl_zero(shortcuts_.size() - 1)];
}

void Arena::add_shortcut(Blocks::iterator block) {
  if (shortcuts_.size() < 4 * blocks_.size())
    shortcuts_.assign(std::bit_ceil(8 * blocks_.size()), {});
  shortcut_for(block->first) = {block->first, block};
}

Blocks::iterator Arena::holder_of(Bytes offset) {
  const Shortcut& shortcut = shortcut_for(offset);
  return shortcut.offset == offset ? shortcut.block : std::prev(blocks_.upper_bound(offset));
}

Blocks::iterator Arena::insert(Blocks::iterator next, Span span, const Block& like) {
  const auto added = spares_.insert(blocks_, next, span.begin);
  added->second = {span.begin, span.size(), like.state, like.stream, like.ticket};
  return added;
}

void Arena::merge_and_list(Blocks::iterator block) {
  auto next = std::next(block);
  if (block != blocks_.begin()) {
    if (const auto left = std::prev(block); can_merge(left->second, block->second)) {
      index_.remove(left->second);
      absorb(left->second, block->second);
      spares_.erase(blocks_, std::exchange(block, left));
    }
  }
  while (next != blocks_.end() && can_merge(block->second, next->second)) {
    index_.remove(next->second);
    absorb(block->second, next->second);
    spares_.erase(blocks_, next++);
  }
  index_.add(block);
}

Blocks::iterator Arena::carve(Blocks::iterator hole, Span span) {
  Block& whole = hole->second;
  index_.remove(whole);
  if (span.end < whole.end()) index_.add(insert(std::next(hole), {span.end, whole.end()}, whole));
  if (span.begin == whole.offset) return hole;
  whole.size = span.begin - whole.offset;
  index_.add(hole);
  return insert(std::next(hole), span);
}

bool Arena::has_live(Span span) const {
  auto it = std::make_reverse_iterator(blocks_.lower_bound(span.end));
  for (; it != blocks_.rend() && it->second.end() > span.begin; ++it) {
    if (it->second.is_live()) return true;
  }
  return false;
}

Bytes Arena::end_for(Bytes offset, Bytes size) const {
  return std::min(room_.end, round_up(offset + size + rules_.padding_bytes, rules_.page.bytes));
}

Arena::Spot Arena::find(Bytes size, Stream stream) const {
  Spot spot{{}, end_};
  if (const Blocks::iterator* best = index_.best_fit(size, stream)) {
    spot.hole = *best;
    spot.span = {(*best)->first, (*best)->second.end()};
  } else {
    const bool extends_tail = !blocks_.empty() && is_usable(blocks_.rbegin()->second, stream);
    const Bytes offset = extends_tail ? blocks_.rbegin()->first : end_;
    spot.arena_end = end_for(offset, size);
    spot.span = {offset, std::max(spot.arena_end, offset + size)};
  }
  if (spot.span.size() - size >= rules_.min_split_bytes) spot.span.end = spot.span.begin + size;
  return spot;
}

Block& Arena::take(const Spot& spot, Stream stream) {
  if (spot.span.begin == end_) {
    // Not grow(), which would merge the new space into a tail that is pending on another stream.
    index_.add(insert(blocks_.end(), {end_, spot.arena_end}));
    end_ = spot.arena_end;
  } else if (spot.arena_end != end_) {
    grow(spot.arena_end);
  }
  const auto block = carve(spot.hole ? *spot.hole : holder_of(spot.span.begin), spot.span);
  add_shortcut(block);
  return block->second = Block{spot.span.begin, spot.span.size(), State::live, stream};
}

Block* Arena::block_at(Bytes offset) {
  return offset < room_.begin || offset >= end_ ? nullptr : &holder_of(offset)->second;
}

void Arena::free(Bytes offset, Ticket ticket) {
  const auto it = holder_of(offset);
  drop_shortcut(offset);
  Block& block = it->second;
  block.state = block.other_streams.empty() ? State::pending : State::held;
  block.ticket = ticket;
  block.requested_bytes = block.handle = block.pins = 0;
  merge_and_list(it);
}

void Arena::settle(const Fences& fences) {
  // All states change before any merge, or a block could be absorbed by a neighbour that is itself
  // about to become clean, and the result would depend on the order.
  std::vector<Bytes> changed;
  for (const auto entry : index_.unsettled()) {
    Block& block = entry->second;
    const State state = state_now(block, fences);
    if (state == block.state) continue;
    index_.remove(block);
    block = state == State::clean
                ? Block{block.offset, block.size}
                : Block{block.offset, block.size, state, block.stream, block.ticket};
    changed.push_back(block.offset);
  }
  std::sort(changed.begin(), changed.end());
  for (const Bytes offset : changed) {
    if (const auto it = blocks_.find(offset); it != blocks_.end()) merge_and_list(it);
  }
}

void Arena::relocate(Bytes from, Bytes to) {
  const auto it = holder_of(from);
  drop_shortcut(from);
  Block block = std::exchange(it->second, Block{from, it->second.size});
  merge_and_list(it);
  block.offset = to;
  const auto place = carve(holder_of(to), {to, block.end()});
  place->second = std::move(block);
  add_shortcut(place);
}

void Arena::grow(Bytes new_end) {
  merge_and_list(insert(blocks_.end(), {end_, new_end}));
  end_ = new_end;
}

void Arena::shrink(Bytes new_end) {
  spares_.erase(blocks_, carve(holder_of(new_end), {new_end, end_}));
  end_ = new_end;
}

void Arena::describe(Snapshot::Pool& pool) const {
  pool.begin = room_.begin;
  pool.end = end_;
  pool.limit = room_.end;
  pool.blocks.clear();
  for (const auto& [offset, block] : blocks_) pool.blocks.push_back(block);
  index_.describe(pool.index);
}

}  // namespace vmmref
