// `best-fit`: the blocks are what the naive model makes of those before the step. All that the
// model takes from the allocator is how far the streams have come and where compaction put blocks;
// the first is judged by `ordered`, and the second here.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {
namespace {

using Pools = std::vector<model::Pool>;

std::string describe(const Block& block) {
  constexpr std::array kStates{"live", "clean", "pending", "held"};
  return fmt::format("{} bytes at {}, {}", block.size, block.offset,
                     kStates.at(static_cast<std::size_t>(block.state)));
}

/// A live block's owner is left to `handles`.
bool same_place(const Block& a, const Block& b) {
  return a.is_live() && b.is_live() ? a.offset == b.offset && a.size == b.size : a == b;
}

void compare(const model::Pool& expected, const model::Pool& real) {
  const auto [want, got] = std::ranges::mismatch(expected.blocks, real.blocks, same_place);
  if (want != expected.blocks.end() || got != real.blocks.end()) {
    require(false, Invariant::best_fit, "the model has {} where the allocator has {}",
            want == expected.blocks.end() ? "the arena's end" : describe(*want),
            got == real.blocks.end() ? "the arena's end" : describe(*got));
  }
  require(expected.islands == real.islands, Invariant::best_fit,
          "the allocator's {} islands are not the model's {}", real.islands.size(),
          expected.islands.size());
}

/// The pools start empty, and as large as was asked unless the driver could not give twice as much.
void start_pools(const Scene& scene, Pools& pools) {
  const Bytes page = scene.state.page_bytes;
  const Bytes room = scene.state.pools[0].limit;
  const Bytes wanted = scene.wanted_room();
  const bool refused =
      scene.step.faulted || !scene.mock.can_reserve((room + page) * scene.pool_count());
  require(room == wanted || (room < wanted && refused), Invariant::best_fit,
          "{} bytes of addresses were reserved where {} were wanted", room, wanted);
  require(page == model::rounded(scene.config.segment_size_mb * MiB, MockDriver::kGranularityBytes),
          Invariant::best_fit, "a page has {} bytes", page);
  for (std::size_t i = 0; i < scene.pool_count(); ++i) {
    pools.push_back({i * room, i * room, (i + 1) * room, {}, {}});
  }
}

void preallocate(const Scene& scene, Pools& pools) {
  const Bytes page = scene.state.page_bytes;
  Bytes used = 0;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    const Bytes wish =
        i == 0 ? scene.config.preallocate_bytes : scene.config.preallocate_small_bytes;
    const Bytes size = std::min(model::rounded(wish + scene.config.growth_padding_bytes, page),
                                pools[i].limit - pools[i].begin);
    const bool possible = (used + size) / page <= scene.obtainable_pages() && !scene.step.faulted &&
                          wish <= scene.obtainable_pages() * page;
    if (wish == 0 || (!possible && scene.state.pools[i].blocks.empty())) continue;
    pools[i].blocks.push_back({pools[i].begin, size});
    pools[i].end += size;
    used += size;
  }
}

/// Compaction is the last resort of a request.
void check_compaction_was_due(const Scene& scene, const Pools& pools) {
  const Step& step = scene.step;
  if (step.kind == Step::Kind::compact) return;
  require(step.kind == Step::Kind::allocate && scene.config.native_compact, Invariant::best_fit,
          "blocks moved in a call that may not compact");
  if (step.faulted || !scene.config.remap) return;
  const model::Pool& pool = pools[scene.request_pool()];
  const auto choice = scene.choose(pools);
  const auto needed =
      model::pages_touched(pools, scene.state.page_bytes, choice.offset, choice.end());
  require(choice.end() > pool.limit || needed > scene.obtainable_pages(), Invariant::best_fit,
          "blocks moved, although the request fitted at {} without that", choice.offset);
}

void apply_moves(const Scene& scene, Pools& pools) {
  const Snapshot& state = scene.state;
  for (model::Pool& pool : pools) {
    Bytes floor = pool.begin;
    for (Block& block : pool.blocks) {
      require(block.is_live() || block.state == Block::State::clean, Invariant::best_fit,
              "blocks moved while the free at {} was pending", block.offset);
      if (!block.can_move()) continue;
      const auto entry =
          std::ranges::lower_bound(state.handles, block.handle, {}, &Snapshot::HandleEntry::handle);
      const Bytes offset =
          entry == state.handles.end() ? block.offset : entry->address - state.base;
      require(scene.step.faulted || (floor <= offset && offset <= block.offset),
              Invariant::best_fit, "the block at {} moved to {}, which is up or out of order",
              block.offset, offset);
      block.offset = offset;
      floor = block.end();
    }
    require(model::refill(pool), Invariant::best_fit, "moved blocks overlap or leave the arena");
  }
}

/// Before an arena grows, every free that has finished is reaped.
void check_reaped(const Scene& scene, const Pools& pools) {
  const auto finished = [&](Stream s) { return scene.mock.is_finished(scene.step.device(), s); };
  for (const model::Pool& pool : pools) {
    for (const Block& block : pool.blocks) {
      const auto& others = block.other_streams;
      const bool overdue = (block.state == Block::State::pending && finished(block.stream)) ||
                           (block.state == Block::State::held &&
                            std::all_of(others.begin(), others.end(), finished));
      require(!overdue, Invariant::best_fit,
              "the arena grew, although the free at {} had finished and was not reaped",
              block.offset);
    }
  }
}

void place(const Scene& scene, Pools& pools) {
  const Step& step = scene.step;
  model::Pool& pool = pools[scene.request_pool()];
  auto choice = scene.choose(pools);
  if (scene.grows_as_paddle() && scene.config.native_compact && step.moves.empty()) {
    // The first growth is by the whole request, if there are the pages for that.
    const auto whole = scene.choose(pools, true);
    const Snapshot& after = scene.state;
    const std::uint64_t pages =
        after.pages.size() + (whole.arena_end - choice.arena_end) / after.page_bytes;
    if (after.pools[scene.request_pool()].end == whole.arena_end ||
        (!step.faulted && pages <= scene.obtainable_pages()))
      choice = whole;
  }
  const Bytes offset = step.block->address - scene.state.base;
  require(offset == choice.offset, Invariant::best_fit, "block {} is at {}, and best fit is at {}",
          step.block->name, offset, choice.offset);
  if (choice.arena_end != pool.end && !step.faulted) check_reaped(scene, pools);
  model::place(pool, scene.rules(), choice);
}

}  // namespace

void check_compacted(const Pools& pools, const Scene& scene) {
  for (const model::Pool& pool : pools) {
    const bool is_spared = scene.grows_as_paddle() && scene.step.kind == Step::Kind::allocate &&
                           &pool != &pools[scene.request_pool()];
    if (is_spared) continue;
    const bool has_pinned = std::ranges::any_of(
        pool.blocks, [](const Block& b) { return b.is_live() && !b.can_move(); });
    for (const auto& [block, target] : model::stragglers(pool)) {
      const auto needed =
          model::pages_touched(pools, scene.state.page_bytes, target, target + block->size);
      require(
          needed > scene.obtainable_pages() && (has_pinned || scene.is_short_of_addresses(pool)),
          Invariant::best_fit, "compaction left the block at {}, which could have gone to {}",
          block->offset, target);
    }
  }
}

bool check_best_fit(const Scene& scene) {
  const Step& step = scene.step;
  const Snapshot& after = scene.state;
  if (scene.before == nullptr || after.system_path) return false;
  const Snapshot& before = *scene.before;
  // A fault may have stranded blocks at the arena's tail on their way down.
  const bool rehomed = after.stats.remaps != before.stats.remaps && !step.moves.empty();
  if (step.faulted && rehomed &&
      !std::ranges::equal(before.pools, after.pools, {}, &model::Pool::end, &model::Pool::end))
    return false;

  thread_local Pools pools;  // Kept for its storage.
  pools = before.pools;
  if (after.pools.empty()) {
    const bool emptied = step.kind == Step::Kind::trim && after.stats.allocated_bytes.current == 0;
    require(pools.empty() || emptied, Invariant::best_fit, "the arenas are gone");
    return false;
  }
  if (pools.empty()) start_pools(scene, pools);
  require(pools.size() == after.pools.size(), Invariant::best_fit, "there are {} pools",
          after.pools.size());
  if (!before.opened) preallocate(scene, pools);

  for (model::Pool& pool : pools) {
    if (step.kind == Step::Kind::free && step.request.bytes != 0) {
      model::free(pool, scene.rules(), step.block->address - before.base, before.last_ticket + 1);
    }
    model::settle(pool, scene.rules(), after.progress);
  }
  if (!step.moves.empty()) {
    check_compaction_was_due(scene, pools);
    apply_moves(scene, pools);
  }
  if ((!step.moves.empty() || step.kind == Step::Kind::compact) && !step.faulted && !after.lost) {
    check_compacted(pools, scene);
  }
  if (step.placed()) place(scene, pools);
  for (std::size_t i = 0; i < pools.size(); ++i) compare(pools[i], after.pools[i]);
  return true;
}

}  // namespace vmmref
