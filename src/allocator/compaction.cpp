#include "allocator/compaction.h"

#include <algorithm>
#include <optional>

namespace vmmref {
namespace {

struct Slide {
  Span from;
  Bytes to = 0;
  std::uint64_t handle = 0;

  Span target() const { return {to, to + from.size()}; }
};

/// The slides that can be done at once, and the next one, whose target has unbacked pages.
struct Plan {
  std::vector<Slide> slides;
  std::optional<Slide> blocked;
};

Plan make_plan(const Arena& arena, const Backing& backing, Bytes cursor,
               std::size_t most_slides = ~std::size_t{0}) {
  Plan plan;
  auto wall = arena.blocks().lower_bound(cursor);
  for (auto it = wall; it != arena.blocks().end() && !plan.blocked; ++it) {
    const Block& block = it->second;
    if (!block.can_move()) continue;
    for (; wall != it; ++wall) {
      if (!wall->second.is_live() || wall->second.can_move()) continue;
      if (cursor + block.size <= wall->first) break;
      cursor = wall->second.end();
    }
    const Slide slide{{block.offset, block.end()}, cursor, block.handle};
    cursor += block.size;
    if (slide.to == block.offset) continue;
    if (backing.backed().contains(backing.page().touched(slide.target()))) {
      plan.slides.push_back(slide);
      if (plan.slides.size() == most_slides) break;
    } else {
      plan.blocked = slide;
    }
  }
  return plan;
}

/// Movable blocks that are chained together by shared pages, and share none with any other block.
struct Convoy {
  std::vector<Bytes> offsets;
  Pages pages;
};

std::optional<Convoy> convoy_from(const Arena& arena, PageSize page, Span first) {
  Convoy convoy{{}, page.touched(first)};
  const Bytes page_start = page.span(convoy.pages).begin;
  if (arena.has_live({page_start, first.begin})) return std::nullopt;
  auto it = arena.blocks().find(first.begin);
  for (; it != arena.blocks().end() && it->first < page.span(convoy.pages).end; ++it) {
    const Block& block = it->second;
    if (!block.is_live()) continue;
    if (!block.can_move()) return std::nullopt;
    convoy.offsets.push_back(block.offset);
    convoy.pages.end = page.touched({block.offset, block.end()}).end;
  }
  return convoy;
}

class Compaction {
 public:
  Compaction(Context& context, Pools& pools)
      : context_(context), pools_(pools), page_(pools.backing.page()) {}

  Outcome run() {
    // A later move may free the pages that an earlier block lacked. Blocks only go down, so this
    // ends.
    do {
      moved_ = skipped_ = lacked_addresses_ = false;
      for (Arena& arena : pools_.arenas) {
        if (const Outcome outcome = sweep(arena); !outcome) return outcome;
      }
    } while (skipped_ && moved_);
    return {lacked_addresses_ ? Outcome::Kind::no_addresses : Outcome::Kind::done};
  }

  /// One for each handle, in their order: from where the block started to where it is now.
  void report(std::vector<Move>& moves) {
    const auto by_handle = [](const Move& a, const Move& b) { return a.handle.id < b.handle.id; };
    if (!std::is_sorted(steps_.begin(), steps_.end(), by_handle)) {
      std::stable_sort(steps_.begin(), steps_.end(), by_handle);
    }
    moves.reserve(moves.size() + steps_.size());
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (i == 0 || steps_[i].handle != steps_[i - 1].handle) moves.push_back(steps_[i]);
      moves.back().to = steps_[i].to;
    }
  }

 private:
  Outcome sweep(Arena& arena) {
    for (Bytes cursor = arena.room().begin;;) {
      const Plan plan = make_plan(arena, pools_.backing, cursor);
      if (const Outcome outcome = copy(arena, plan.slides); !outcome) return outcome;
      if (!plan.blocked) return {};

      const Slide& slide = *plan.blocked;
      const Pages target = page_.touched(slide.target());
      Outcome outcome = pools_.provide(context_, target, Pools::Source::idle_then_create);
      if (outcome.is_shortage()) outcome = carry(arena, slide);
      if (!outcome) return outcome;
      const bool can_slide = pools_.backing.backed().contains(target);
      skipped_ |= !can_slide;
      cursor = can_slide ? slide.to : slide.from.end;
    }
  }

  Outcome copy(Arena& arena, const std::vector<Slide>& slides) {
    if (slides.empty()) return {};
    const Address base = pools_.backing.base();
    std::vector<Copy> batch;
    batch.reserve(slides.size());
    for (const Slide& slide : slides) {
      batch.push_back({base + slide.from.begin, base + slide.to, slide.from.size()});
    }
    const Result result = context_.driver->move(context_.device, batch);
    if (const Outcome outcome = context_.check(Call::copy, result); !outcome) return outcome;
    for (const Slide& slide : slides) relocate(arena, slide);
    return {};
  }

  /// With no page to be had for the hole below a block, closes the hole with the block's own pages:
  /// they are mapped lower down, and nothing is copied. Does nothing if a pinned block is in the
  /// way.
  Outcome carry(Arena& arena, const Slide& slide) {
    std::optional<Convoy> convoy = convoy_from(arena, page_, slide.from);
    if (!convoy) return {};
    const std::uint64_t length = convoy->pages.count();
    const auto pages_from = [&](Bytes offset) {
      const std::uint64_t first = page_.within({offset, offset}).begin;
      return Pages{first, first + length};
    };
    const Pages target = pages_from(slide.to);
    const Pages gained{target.begin, std::min(target.end, convoy->pages.begin)};
    if (arena.has_live(page_.span(gained))) return {};

    // Pages cannot be mapped over their own old place, so then they go by way of the arena's tail.
    const bool overlaps = target.end > convoy->pages.begin;
    const Bytes old_end = arena.end();
    const Pages scratch = pages_from(old_end);
    if (overlaps && page_.span(scratch).end > arena.room().end) {
      lacked_addresses_ = true;
      return {};
    }
    for (const Pages idle : pools_.backing.backed().present(gained)) {
      if (const Outcome outcome = pools_.backing.vacate(context_, idle); !outcome) return outcome;
    }
    if (!overlaps) return rehome(arena, *convoy, target);
    if (const Outcome outcome = rehome(arena, *convoy, scratch); !outcome) return outcome;
    if (const Outcome outcome = rehome(arena, *convoy, target); !outcome) return outcome;
    arena.shrink(old_end);
    return {};
  }

  Outcome rehome(Arena& arena, Convoy& convoy, Pages to) {
    const Outcome outcome = pools_.backing.rehome(context_, convoy.pages, to);
    if (!outcome) return outcome;
    const Span place = page_.span(to);
    if (place.end > arena.end()) arena.grow(place.end);
    for (Bytes& offset : convoy.offsets) {
      const Bytes new_offset = offset - page_.span(convoy.pages).begin + place.begin;
      const Block& block = *arena.block_at(offset);
      relocate(arena, {{offset, block.end()}, new_offset, block.handle});
      offset = new_offset;
    }
    convoy.pages = to;
    return {};
  }

  void relocate(Arena& arena, const Slide& slide) {
    const Address base = pools_.backing.base();
    steps_.push_back({{slide.handle, context_.device},
                      base + slide.from.begin,
                      base + slide.to,
                      slide.from.size()});
    arena.relocate(slide.from.begin, slide.to);
    moved_ = true;
  }

  Context& context_;
  Pools& pools_;
  PageSize page_;
  /// A block may take several.
  std::vector<Move> steps_;
  // What happened in the current pass over the pools.
  bool moved_ = false;
  bool skipped_ = false;
  bool lacked_addresses_ = false;
};

}  // namespace

bool can_compact(const Pools& pools) {
  return std::any_of(pools.arenas.begin(), pools.arenas.end(), [&](const Arena& arena) {
    const Plan plan = make_plan(arena, pools.backing, arena.room().begin, 1);
    return plan.blocked || !plan.slides.empty();
  });
}

Outcome compact(Context& context, Pools& pools, std::vector<Move>& moves) {
  Compaction compaction(context, pools);
  const Outcome outcome = compaction.run();
  compaction.report(moves);
  return outcome;
}

}  // namespace vmmref
