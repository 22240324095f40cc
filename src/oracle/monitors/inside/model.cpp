#include "oracle/monitors/inside/model.h"

#include <algorithm>
#include <utility>

namespace vmmref::model {
namespace {

using State = Block::State;

bool may_use(const Block& block, Stream stream) {
  return block.is_free() && (block.state == State::clean || block.stream == stream);
}

/// From left to right, joins each pair of neighbours that `joins` says so of. The result waits for
/// whatever either waited for, and a clean part of a page or more stays known as an island.
template <class Joins>
void join_all(Pool& pool, const Rules& rules, Joins joins) {
  std::size_t kept = 0;
  for (std::size_t i = 1; i < pool.blocks.size(); ++i) {
    Block& left = pool.blocks[kept];
    Block& right = pool.blocks[i];
    if (!joins(left, right)) {
      if (++kept != i) pool.blocks[kept] = std::move(right);
      continue;
    }
    const Block& clean = left.state == State::clean ? left : right;
    if (left.state != right.state && clean.size >= rules.page_bytes)
      pool.islands.push_back({clean.offset, clean.end()});
    const auto below = std::ranges::find(pool.islands, right.offset, &Snapshot::Run::end);
    const auto above = std::ranges::find(pool.islands, right.offset, &Snapshot::Run::begin);
    if (below != pool.islands.end() && above != pool.islands.end()) {
      below->end = above->end;
      pool.islands.erase(above);
    }
    const Block& waiting = left.state == State::pending ? left : right;
    left = {left.offset, left.size + right.size, waiting.state, waiting.stream,
            std::max(left.ticket, right.ticket)};
  }
  if (!pool.blocks.empty()) pool.blocks.resize(kept + 1);
}

/// Clean blocks join each other first; then any two that some stream can use.
void merge(Pool& pool, const Rules& rules) {
  join_all(pool, rules, [](const Block& left, const Block& right) {
    return left.state == State::clean && right.state == State::clean;
  });
  join_all(pool, rules, [](const Block& left, const Block& right) {
    const Stream stream = left.state == State::pending ? left.stream : right.stream;
    return may_use(left, stream) && may_use(right, stream);
  });
  std::ranges::sort(pool.islands, {}, &Snapshot::Run::begin);
}

void flood(Pool& pool, Bytes begin, Bytes end) {
  for (Snapshot::Run& island : pool.islands) {
    if (island.begin >= begin) island.begin = std::max(island.begin, end);
  }
  std::erase_if(pool.islands,
                [](const Snapshot::Run& island) { return island.begin >= island.end; });
}

}  // namespace

Bytes rounded(Bytes bytes, Bytes unit) {
  bytes = std::min(bytes, Bytes{1} << 61);
  return bytes % unit == 0 ? bytes : bytes - bytes % unit + unit;
}

std::size_t pool_for(const Config& config, Bytes request_bytes) {
  if (config.paddle_rules) request_bytes = rounded(request_bytes, config.alignment_bytes);
  return request_bytes >= config.small_pool_threshold_bytes ? 0 : 1;
}

Choice choose(const Pool& pool, const Rules& rules, Bytes request_bytes, Stream stream,
              bool whole) {
  const Bytes size = rounded(request_bytes, rules.config.alignment_bytes);
  std::optional<Choice> hole;
  for (const Block& block : pool.blocks) {
    if (may_use(block, stream) && block.size >= size && (!hole || block.size < hole->size)) {
      hole = {block.offset, block.size, pool.end};
    }
  }
  for (const auto [begin, end] : pool.islands) {
    const bool is_better = !hole || (hole->clean_end != 0 && end - begin < hole->size);
    if (end - begin >= size && is_better) hole = {begin, end - begin, pool.end, end};
  }
  if (!hole) {
    Bytes start = pool.end;
    if (!pool.islands.empty() && pool.islands.back().end == pool.end)
      start = pool.islands.back().begin;
    if (!pool.blocks.empty() && may_use(pool.blocks.back(), stream))
      start = pool.blocks.back().offset;
    Bytes end = rounded((whole ? pool.end : start) + size + rules.config.growth_padding_bytes,
                        rules.page_bytes);
    if (start + size <= pool.limit) end = std::min(end, pool.limit);
    hole = {start, end - start, end, end};
  }
  if (hole->size - size >= rules.config.min_split_bytes) hole->size = size;
  return *hole;
}

void place(Pool& pool, const Rules& rules, const Choice& choice) {
  if (choice.offset == pool.end) pool.blocks.push_back({pool.end, 0});
  pool.blocks.back().size += choice.arena_end - pool.end;
  pool.end = choice.arena_end;
  const auto at = std::ranges::find_if(
      pool.blocks, [&](const Block& block) { return block.end() > choice.offset; });
  const Block hole = std::move(*at);
  const Bytes rest = std::max(choice.end(), choice.clean_end);
  pool.blocks.insert(
      pool.blocks.erase(at),
      {{hole.offset, choice.offset - hole.offset, hole.state, hole.stream, hole.ticket},
       {choice.offset, choice.size, State::live},
       {choice.end(), rest - choice.end()},
       {rest, hole.end() - rest, hole.state, hole.stream, hole.ticket}});
  std::erase_if(pool.blocks, [](const Block& block) { return block.size == 0; });
  flood(pool, choice.offset, rest);
  merge(pool, rules);
}

void free(Pool& pool, const Rules& rules, Bytes offset, Ticket ticket) {
  for (Block& block : pool.blocks) {
    if (block.offset != offset) continue;
    const State state = block.other_streams.empty() ? State::pending : State::held;
    block = {offset, block.size, state, block.stream, ticket, block.other_streams};
  }
  merge(pool, rules);
}

void settle(Pool& pool, const Rules& rules, const std::vector<Snapshot::Progress>& progress) {
  for (Block& block : pool.blocks) {
    if (block.is_live() || block.state == State::clean) continue;
    const auto is_behind = [&](Stream stream) {
      return std::any_of(progress.begin(), progress.end(), [&](const Snapshot::Progress& p) {
        return p.stream == stream && p.finished < block.ticket;
      });
    };
    if (std::any_of(block.other_streams.begin(), block.other_streams.end(), is_behind)) continue;
    block = is_behind(block.stream)
                ? Block{block.offset, block.size, State::pending, block.stream, block.ticket}
                : Block{block.offset, block.size};
    if (block.state == State::clean) flood(pool, block.offset, block.end());
  }
  merge(pool, rules);
}

bool refill(Pool& pool) {
  std::vector<Block> live = std::move(pool.blocks);
  std::erase_if(live, [](const Block& block) { return !block.is_live(); });
  std::sort(live.begin(), live.end(), [](auto& a, auto& b) { return a.offset < b.offset; });
  pool.blocks.clear();
  Bytes at = pool.begin;
  for (const Block& block : live) {
    if (block.offset < at) return false;
    if (block.offset > at) pool.blocks.push_back({at, block.offset - at});
    pool.blocks.push_back(block);
    at = block.end();
  }
  if (at < pool.end) pool.blocks.push_back({at, pool.end - at});
  return at <= pool.end;
}

std::vector<Straggler> stragglers(const Pool& pool) {
  std::vector<Straggler> found;
  Bytes floor = pool.begin;
  std::vector<const Block*> pinned_above_floor;
  for (const Block& block : pool.blocks) {
    if (!block.is_live()) continue;
    if (!block.can_move()) {
      pinned_above_floor.push_back(&block);
      continue;
    }
    Bytes target = floor;
    for (const Block* pinned : pinned_above_floor) {
      if (pinned->offset < target + block.size) target = pinned->end();
    }
    if (target < block.offset) found.push_back({&block, target});
    floor = block.end();
    pinned_above_floor.clear();
  }
  return found;
}

FreeSpace free_space(const Pool& pool) {
  FreeSpace space;
  for (const Block& block : pool.blocks) {
    if (block.is_free())
      space = {space.total_bytes + block.size, std::max(space.largest_bytes, block.size)};
  }
  return space;
}

bool is_in(const std::vector<Snapshot::Run>& runs, Bytes begin, Bytes end) {
  const auto run = std::ranges::lower_bound(runs, end, {}, &Snapshot::Run::end);
  return run != runs.end() && run->begin <= begin;
}

Bytes bytes_in(const std::vector<Snapshot::Run>& runs, Bytes begin, Bytes end) {
  Bytes bytes = 0;
  for (const auto& run : runs)
    bytes += std::clamp(run.end, begin, end) - std::clamp(run.begin, begin, end);
  return bytes;
}

std::uint64_t pages_touched(const std::vector<Pool>& pools, Bytes page_bytes, Bytes begin,
                            Bytes end) {
  std::vector<std::pair<Bytes, Bytes>> ranges{{begin, end}};
  for (const Pool& pool : pools) {
    for (const Block& block : pool.blocks) {
      if (block.is_live()) ranges.emplace_back(block.offset, block.end());
    }
  }
  std::sort(ranges.begin(), ranges.end());
  std::uint64_t count = 0;
  std::uint64_t counted_up_to = 0;
  for (const auto& [from, to] : ranges) {
    const std::uint64_t first = std::max(counted_up_to, from / page_bytes);
    const std::uint64_t last = rounded(to, page_bytes) / page_bytes;
    if (last > first) count += last - first;
    counted_up_to = std::max(counted_up_to, last);
  }
  return count;
}

}  // namespace vmmref::model
