#include "allocator/heap.h"

namespace vmmref::core {
namespace {

class Compaction {
 public:
  Compaction(Heap& heap, std::vector<Move>& steps) : heap_(heap), steps_(steps) {}

  Outcome run(std::size_t first, std::size_t last) {
    // A later move may free the pages that an earlier block lacked. Blocks only go down, so this
    // ends.
    std::size_t steps_before = 0;
    do {
      steps_before = steps_.size();
      skipped_ = lacked_addresses_ = false;
      for (std::size_t pool = first; pool < last; ++pool) {
        if (const Outcome outcome = sweep(pool); !outcome) return outcome;
      }
    } while (skipped_ && steps_.size() != steps_before);
    for (std::size_t pool = first; pool < last; ++pool) layout_.pools[pool].is_packed = !skipped_;
    return {lacked_addresses_ ? Outcome::Kind::no_addresses : Outcome::Kind::done};
  }

 private:
  /// A block that is to lie at `to`, right after the live block `after`.
  struct Slide {
    Id id = 0;
    Id after = 0;
    Bytes to = 0;
  };

  Pages target(const Slide& slide) const {
    return page_.touched({slide.to, slide.to + blocks_[slide.id].size});
  }
  bool can_slide(const Slide& slide) const { return !heap_.backing.has(target(slide), false); }

  /// Slides are gathered into one batch for as long as their targets are backed.
  Outcome sweep(std::size_t pool) {
    if (layout_.pools[pool].is_packed) return {};
    // No move changes the order within either list.
    std::vector<Id> movable, walls;
    Slide slide{0, Blocks::post(pool) - 1, layout_.begin(pool)};
    for (Id id = blocks_[slide.after].next; id != Blocks::post(pool); id = blocks_[id].next) {
      if (blocks_[id].is_live()) (blocks_[id].can_move() ? movable : walls).push_back(id);
    }
    walls.push_back(Blocks::post(pool));
    batch_.reserve(movable.size());
    auto wall = walls.begin();
    for (const Id id : movable) {
      for (slide.id = id; slide.to + blocks_[id].size > blocks_[*wall].offset; ++wall)
        slide = {id, *wall, blocks_[*wall].end()};
      if (slide.to != blocks_[id].offset && !(has_waited_ && can_slide(slide))) {
        if (const Outcome outcome = prepare(slide); !outcome) return outcome;
        if (!can_slide(slide)) {
          skipped_ = true;
          slide.to = blocks_[id].offset;
          while (blocks_[*wall].offset < slide.to) ++wall;
        }
      }
      if (slide.to != blocks_[id].offset) batch_.push_back(slide);
      slide = {id, id, slide.to + blocks_[id].size};
    }
    return flush();
  }

  /// Backs the target if that can be done.
  Outcome prepare(const Slide& slide) {
    if (!std::exchange(has_waited_, true)) {
      // Work on a live block can be on any stream, and the allocator has no event that covers it.
      const Outcome outcome =
          heap_.context.call(Call::synchronize_device, &Driver::synchronize_device);
      if (!outcome) return outcome;
      // No two free blocks touch, which bounds the nodes that any moves can need.
      blocks_.reserve(2 * layout_.live_blocks + 16);
    }
    if (can_slide(slide)) return {};
    if (const Outcome outcome = flush(); !outcome) return outcome;
    const Outcome outcome = heap_.provide(target(slide), Heap::Source::idle_then_create);
    layout_.mark_bare(blocks_[slide.after].next, false);
    return outcome.is_shortage() ? carry(slide) : outcome;
  }

  Outcome flush() {
    if (batch_.empty()) return {};
    std::vector<Copy> copies;
    copies.reserve(batch_.size());
    for (const Slide& slide : batch_) {
      copies.push_back(
          {heap_.address(slide.id), heap_.backing.base + slide.to, blocks_[slide.id].size});
    }
    make_room(steps_, batch_.size());
    const Outcome outcome =
        heap_.context.call(Call::copy, &Driver::move_while, copies, [this] { book_batch(); });
    if (outcome) book_batch();
    return outcome;
  }

  void book_batch() {
    // A large batch has left the cache: this fetches each block early, and then the gap above it.
    const auto ahead = [&](std::size_t i) { return batch_[std::min(i, batch_.size() - 1)].id; };
    for (std::size_t i = 0; i < batch_.size(); ++i) {
      blocks_.prefetch(ahead(i + 12));
      blocks_.prefetch(blocks_[ahead(i + 6)].next);
      relocate(batch_[i]);
    }
    batch_.clear();
  }

  /// With no page to be had for the hole below a block, closes the hole with the block's own pages:
  /// they are mapped lower down, and nothing is copied. The blocks that are chained to it by shared
  /// pages go along. Does nothing if a pinned block is in the way.
  Outcome carry(const Slide& slide) {
    Pages from = page_.touched(blocks_[slide.id].span());
    if (layout_.surroundings(slide.id).begin > page_.span(from).begin) return {};
    const std::size_t pool = blocks_[slide.id].pool;
    std::vector<Id> convoy;
    for (Id id = slide.id; blocks_[id].offset < page_.span(from).end; id = blocks_[id].next) {
      if (!blocks_[id].is_live()) continue;
      if (!blocks_[id].can_move()) return {};
      convoy.push_back(id);
      from.end = page_.touched(blocks_[id].span()).end;
    }
    const auto pages_at = [&](Bytes offset) {
      const std::uint64_t first = page_.within({offset, offset}).begin;
      return Pages{first, first + from.count()};
    };
    const Pages to = pages_at(slide.to), gained{to.begin, std::min(to.end, from.begin)};
    if (blocks_[blocks_[slide.after].next].end() < page_.span(gained).end) return {};

    // Pages cannot be mapped over their own old place, so then they go by way of the arena's tail.
    const bool overlaps = to.end > from.begin;
    const Bytes old_end = layout_.end(pool);
    const Pages scratch = pages_at(old_end);
    if (overlaps && page_.span(scratch).end > layout_.begin(pool + 1)) {
      lacked_addresses_ = true;
      return {};
    }
    make_room(steps_, 2 * convoy.size());
    const auto rehome = [&](Pages place, Id after) {
      const Outcome outcome = heap_.backing.rehome(heap_.context, from, place);
      if (!outcome) return outcome;
      if (page_.span(place).end > layout_.end(pool)) layout_.resize(pool, page_.span(place).end);
      const Bytes shift = page_.span(place).begin - page_.span(std::exchange(from, place)).begin;
      for (const Id id : convoy)
        relocate({id, std::exchange(after, id), blocks_[id].offset + shift});
      return outcome;
    };
    Outcome outcome = heap_.backing.vacate(heap_.context, heap_.backing.runs(gained, true));
    if (outcome && overlaps) outcome = rehome(scratch, Blocks::post(pool));
    if (outcome) outcome = rehome(to, slide.after);
    if (outcome && overlaps) layout_.resize(pool, old_end);
    return outcome;
  }

  void relocate(const Slide& slide) {
    const Node& node = blocks_[slide.id];
    steps_.push_back({{node.handle, heap_.context.device},
                      heap_.address(slide.id),
                      heap_.backing.base + slide.to,
                      node.size});
    layout_.relocate(slide.id, slide.to, slide.after);
  }

  Heap& heap_;
  Layout& layout_ = heap_.layout;
  Blocks& blocks_ = layout_.blocks;
  PageSize page_ = layout_.page;
  std::vector<Move>& steps_;
  std::vector<Slide> batch_;
  bool has_waited_ = false;
  // What happened in the current pass over the pools.
  bool skipped_ = false;
  bool lacked_addresses_ = false;
};

}  // namespace

Outcome Heap::compact(std::size_t first, std::size_t last, std::vector<Move>& steps) {
  if (is_system || layout.movable_bytes == 0) return {};
  return Compaction(*this, steps).run(first, last);
}

}  // namespace vmmref::core
