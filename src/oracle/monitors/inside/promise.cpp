// `honest-oom`, from inside: a request fails with no fault only if it cannot fit.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {
namespace {

/// The first form of the promise: the pages that the pools would need if they had no gaps, or
/// nothing if a block is pinned.
std::optional<std::uint64_t> pages_when_packed(const Scene& scene) {
  std::uint64_t pages = 0;
  for (std::size_t i = 0; i < scene.state.pools.size(); ++i) {
    Bytes bytes = i == scene.request_pool() ? scene.request_size() : 0;
    for (const Block& block : scene.state.pools[i].blocks) {
      if (block.is_live() && !block.can_move()) return std::nullopt;
      if (block.is_live()) bytes += block.size;
    }
    pages += model::rounded(bytes, scene.state.page_bytes) / scene.state.page_bytes;
  }
  return pages;
}

void check_addresses_ran_out(const Scene& scene, const model::Choice& choice) {
  const auto& pools = scene.state.pools;
  const bool stuck = std::any_of(pools.begin(), pools.end(), [&](const model::Pool& pool) {
    return scene.is_short_of_addresses(pool) && !model::stragglers(pool).empty();
  });
  require(
      choice.end() > pools[scene.request_pool()].limit || (stuck && scene.config.native_compact),
      Invariant::honest_oom, "addresses are said to have run out, but the request fits at {}",
      choice.offset);
  const bool is_curable =
      scene.state.stats.allocated_bytes.current == 0 && pools[0].limit < scene.wanted_room();
  require(!is_curable || scene.step.count(Call::reserve) != 0, Invariant::honest_oom,
          "addresses ran out in empty pools, which were not reserved anew");
}

void require_promise_kept(const Scene& scene) {
  const Snapshot& state = scene.state;
  const Request& request = scene.step.request;
  for (const model::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) {
      require(block.is_live() || block.state == Block::State::clean, Invariant::honest_oom,
              "the request failed without waiting for the free at {}", block.offset);
    }
  }
  if (state.system_path) {
    const Bytes size = scene.system_size();
    require(scene.passes_limit(size) || !scene.mock.can_allocate(request.device, size),
            Invariant::honest_oom, "the driver would have given {} bytes", size);
    return;
  }

  const Bytes page = state.page_bytes;
  const std::uint64_t obtainable = scene.obtainable_pages();
  const bool addresses = scene.step.status.code() == Status::Code::out_of_addresses;
  if (state.pools.empty()) {
    require(addresses ? !scene.mock.can_reserve(page * scene.pool_count())
                      : scene.request_size() > obtainable * page,
            Invariant::honest_oom, "the request failed on an empty device that has room for it");
    return;
  }
  if (scene.config.native_compact) check_compacted(state.pools, scene);
  const auto choice = scene.choose(state.pools);
  if (addresses) return check_addresses_ran_out(scene, choice);
  if (state.stats.allocated_bytes.current + scene.request_size() > obtainable * page) return;

  const Bytes begin = choice.offset / page * page;
  const bool needs_padding =
      scene.grows_as_paddle() && choice.arena_end != state.pools[scene.request_pool()].end;
  const Bytes end = needs_padding ? choice.arena_end : model::rounded(choice.end(), page);
  const std::uint64_t needed =
      scene.config.remap
          ? model::pages_touched(state.pools, page, begin, end)
          : state.pages.size() + (end - begin - model::bytes_in(state.backed, begin, end)) / page;
  require(needed > obtainable, Invariant::honest_oom,
          "the request failed, though at {} it would need {} pages in all, and {} can be had",
          choice.offset, needed, obtainable);
  if (!scene.config.remap || !scene.config.native_compact) return;
  const auto packed = pages_when_packed(scene);
  require(!packed || *packed > obtainable, Invariant::honest_oom,
          "the request failed, though all blocks are movable and would fit in {} of {} pages",
          packed.value_or(0), obtainable);
}

}  // namespace

bool check_promise(const Scene& scene) {
  const bool applies = scene.step.status.report() != nullptr && !scene.step.faulted;
  if (applies) require_promise_kept(scene);
  return applies;
}

}  // namespace vmmref
