#include "allocator/arena.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace vmmref {
namespace {

using State = Block::State;

Snapshot::IndexEntry entry_of(const Block& block) {
  const Stream stream = block.state == State::pending ? block.stream : Stream::legacy;
  return {block.state, stream, block.size, block.offset};
}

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

Block part_of(const Block& free, Span span) {
  return {span.begin, span.size(), free.state, free.stream, free.ticket};
}

/// The state that a pending or held block has reached.
State state_now(const Block& block, const Fences& fences) {
  for (const Stream stream : block.other_streams) {
    if (!fences.has_passed(stream, block.ticket)) return State::held;
  }
  return fences.has_passed(block.stream, block.ticket) ? State::clean : State::pending;
}

}  // namespace

void Arena::list(const Block& block) { index_.insert(entry_of(block)); }

void Arena::unlist(const Block& block) { index_.erase(entry_of(block)); }

void Arena::merge_and_list(Blocks::iterator block) {
  if (block != blocks_.begin() && can_merge(std::prev(block)->second, block->second)) {
    --block;
    unlist(block->second);
    absorb(block->second, std::next(block)->second);
    blocks_.erase(std::next(block));
  }
  auto next = std::next(block);
  while (next != blocks_.end() && can_merge(block->second, next->second)) {
    unlist(next->second);
    absorb(block->second, next->second);
    next = blocks_.erase(next);
  }
  list(block->second);
}

Block& Arena::carve(Span span) {
  const auto next = blocks_.upper_bound(span.begin);
  Block& hole = std::prev(next)->second;
  unlist(hole);
  auto after = next;
  if (span.end < hole.end()) {
    after = blocks_.emplace_hint(next, span.end, part_of(hole, {span.end, hole.end()}));
    list(after->second);
  }
  if (span.begin == hole.offset) return hole;
  hole.size = span.begin - hole.offset;
  list(hole);
  return blocks_.emplace_hint(after, span.begin, Block{})->second;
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
  const Entry* best = nullptr;
  for (const Entry& least :
       {Entry{State::clean, Stream::legacy, size}, Entry{State::pending, stream, size}}) {
    const auto it = index_.lower_bound(least);
    if (it == index_.end() || it->state != least.state || it->stream != least.stream) continue;
    if (best == nullptr || std::pair(it->size, it->offset) < std::pair(best->size, best->offset)) {
      best = &*it;
    }
  }

  Spot spot{{}, end_};
  if (best != nullptr) {
    spot.span = {best->offset, best->offset + best->size};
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
    list(blocks_.emplace_hint(blocks_.end(), end_, Block{end_, spot.arena_end - end_})->second);
    end_ = spot.arena_end;
  } else if (spot.arena_end != end_) {
    grow(spot.arena_end);
  }
  return carve(spot.span) = Block{spot.span.begin, spot.span.size(), State::live, stream};
}

Block* Arena::block_at(Bytes offset) {
  if (offset < room_.begin || offset >= end_) return nullptr;
  return &std::prev(blocks_.upper_bound(offset))->second;
}

void Arena::free(Bytes offset, Ticket ticket) {
  const auto it = blocks_.find(offset);
  Block& block = it->second;
  const State state = block.other_streams.empty() ? State::pending : State::held;
  block = Block{offset, block.size, state, block.stream, ticket, std::move(block.other_streams)};
  merge_and_list(it);
}

void Arena::settle(const Fences& fences) {
  // All states change before any merge, or a block could be absorbed by a neighbour that is itself
  // about to become clean, and the result would depend on the order.
  std::vector<Bytes> changed;
  for (auto entry = index_.lower_bound({State::pending}); entry != index_.end();) {
    Block& block = blocks_.at((entry++)->offset);
    const State state = state_now(block, fences);
    if (state == block.state) continue;
    unlist(block);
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
  const auto it = blocks_.find(from);
  Block block = std::exchange(it->second, Block{from, it->second.size});
  merge_and_list(it);
  block.offset = to;
  Block& place = carve({to, block.end()});
  place = std::move(block);
}

void Arena::grow(Bytes new_end) {
  merge_and_list(blocks_.emplace_hint(blocks_.end(), end_, Block{end_, new_end - end_}));
  end_ = new_end;
}

void Arena::shrink(Bytes new_end) {
  carve({new_end, end_});
  blocks_.erase(new_end);
  end_ = new_end;
}

void Arena::describe(Snapshot::Pool& pool) const {
  pool.begin = room_.begin;
  pool.end = end_;
  pool.limit = room_.end;
  pool.blocks.clear();
  for (const auto& [offset, block] : blocks_) pool.blocks.push_back(block);
  pool.index.assign(index_.begin(), index_.end());
}

}  // namespace vmmref
