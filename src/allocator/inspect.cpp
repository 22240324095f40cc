// What only looks at a heap: the OOM report, the snapshot, and the check of its own books.
#include "allocator/heap.h"

namespace vmmref::core {
namespace {

using State = Block::State;

/// Calls `visit(lane)` with every lane, the busy ones first.
template <class Visit>
void for_each_lane(const Lanes& lanes, Visit&& visit) {
  for (const auto* some : {&lanes.busy, &lanes.idle}) {
    for (const auto& [stream, lane] : *some) visit(lane);
  }
}

/// Calls `visit(index)` with every shelf and tree of the free index.
template <class Visit>
void for_each_index(const Layout& layout, Visit&& visit) {
  for (const Layout::Pool& pool : layout.pools) visit(pool.clean), visit(pool.bare);
  for_each_lane(layout.lanes, [&](const Lane& lane) {
    visit(lane.pending[0]), visit(lane.pending[1]), visit(lane.held);
  });
}

}  // namespace

/// No free may be pending, so the counters tell it all.
OomReport Heap::report(const Request& request) const {
  OomReport report{.device = context.device, .request_bytes = request.bytes};
  report.allocated_bytes = context.stats.allocated_bytes.current;
  report.pinned_bytes = report.allocated_bytes - layout.movable_bytes;
  report.reserved_bytes = context.stats.reserved_bytes.current;
  report.device_total_bytes = context.info.total_bytes;
  report.limit_bytes = context.limit_bytes;
  report.page_bytes = layout.page.bytes;
  for (const Id id : unreturned) report.pending_bytes += layout.blocks[id].size;
  if (is_system) return report;
  const std::size_t at = pool_for(request);
  const Layout::Pool& pool = layout.pools[at];
  report.total_free_bytes = layout.end(at) - layout.begin(at) - pool.live_bytes;
  report.max_free_bytes = std::max(layout.blocks[pool.clean.find_below(layout.blocks)].size,
                                   layout.blocks[pool.bare.find_below(layout.blocks)].size);
  report.backed_free_bytes = backing.tables[at].count * layout.page.bytes - pool.live_bytes;
  return report;
}

void Heap::describe(Snapshot& out) {
  Blocks& blocks = layout.blocks;
  const auto run_of = [&](Pages pages) {
    return Snapshot::Run{layout.page.span(pages).begin, layout.page.span(pages).end};
  };
  const auto clear = [](auto&... lists) { (lists.clear(), ...); };
  clear(out.pages, out.backed, out.stale, out.progress, out.handles);
  out.pools.resize(is_system ? 1 : backing.room == 0 ? 0 : pool_count());
  for (std::size_t at = 0; at < out.pools.size(); ++at) {
    Snapshot::Pool& pool = out.pools[at];
    clear(pool.blocks, pool.index, pool.islands);
    pool.begin = layout.begin(at);
    pool.end = is_system ? 0 : layout.end(at);
    pool.limit = is_system ? 0 : layout.begin(at + 1);
    for (Id id = blocks[Blocks::post(at) - 1].next; id != Blocks::post(at); id = blocks[id].next) {
      Block& block = pool.blocks.emplace_back(blocks[id]);
      if (block.is_live()) layout.lanes.refresh(block), block.ticket = 0;
      if (block.handle != 0) out.handles.push_back({block.handle, address(id)});
    }
    for (const Id id : unreturned)
      pool.blocks.push_back({blocks[id].offset, blocks[id].size, State::held});
    for_each(layout.pools[at].islands, blocks, [&](Id id) {
      pool.islands.push_back({blocks[id].offset, blocks[id].end()});
    });
    std::ranges::sort(pool.islands, {}, &Snapshot::Run::begin);
    const std::vector<Pages> runs =
        backing.runs({at * backing.room, (at + 1) * backing.room}, true);
    for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
      const bool continues = !out.backed.empty() && out.backed.back().end == run_of(*run).begin;
      (continues ? out.backed.back() : out.backed.emplace_back(run_of(*run))).end =
          run_of(*run).end;
      for (auto page = run->begin; page < run->end; ++page)
        out.pages.push_back({page * layout.page.bytes, backing.handle(page)});
    }
  }
  for_each_index(layout, [&](const auto& index) {
    for_each(index, blocks, [&](Id id) {
      const Node& node = blocks[id];
      out.pools[node.pool].index.push_back(
          {node.state, node.state == State::pending ? node.stream : Stream::legacy, node.size,
           node.offset});
    });
  });
  for (Snapshot::Pool& pool : out.pools) std::ranges::sort(pool.index);
  std::ranges::sort(out.handles, {}, &Snapshot::HandleEntry::handle);
  for (const Pages run : backing.stale) {
    if (run.count() != 0) out.stale.push_back(run_of(run));
  }
  out.events = 0;
  for_each_lane(layout.lanes, [&](const Lane& lane) {
    out.events += lane.event != Event::none ? 1 : 0;
    if (lane.event != Event::none || lane.finished < lane.freed) out.progress.push_back(lane);
  });
  std::ranges::sort(out.progress, {}, &Progress::stream);
  std::tie(out.opened, out.system_path, out.base, out.page_bytes) =
      std::tie(is_open, is_system, backing.base, layout.page.bytes);
  std::tie(out.spares, out.last_ticket, out.stats) =
      std::tie(backing.spares, layout.lanes.last_ticket, context.stats);
  out.lost = context.loss.has_value();
}

const char* Heap::flaw() {
  if (!is_open) return nullptr;
  Blocks& blocks = layout.blocks;
  const auto is_in = [&](const auto& index, Id id) {
    return index.find(blocks, by_size(blocks[id])) == id;
  };
  const char* found = nullptr;
  const auto require = [&](bool holds, const char* otherwise) {
    if (!holds && found == nullptr) found = otherwise;
    return found == nullptr;
  };
  // Each counts down to 0 if the blocks agree with what is stored about them.
  std::uint64_t nodes = blocks.nodes.size() - 3 - unreturned.size(), live = layout.live_blocks,
                unlisted = 0, pages = backing.spares.size();
  Bytes requested = context.stats.requested_bytes.current,
        allocated = context.stats.allocated_bytes.current, movable = layout.movable_bytes;
  for (std::size_t at = 0; at < 2; ++at) {
    Bytes end = layout.begin(at), live_bytes = 0;
    for (Id prev = Blocks::post(at) - 1, id = 0; prev != Blocks::post(at);
         prev = id, end = blocks[id].end()) {
      const Node &low = blocks[prev], &node = blocks[id = low.next];
      if (!require(node.prev == prev && (node.offset == end || (is_system && node.offset > end)),
                   "tiling: the blocks have a gap or an overlap"))
        return found;
      if (id == Blocks::post(at)) continue;
      if (!require(nodes-- != 0 && node.is_block && node.size != 0 && node.pool == at,
                   "tiling: a node in the list is no block of its pool"))
        return found;
      const bool rivals =
          low.state == State::pending && node.state == State::pending && low.stream != node.stream;
      require(!low.is_free() || !node.is_free() || rivals,
              "coalesced: two free blocks should be one");
      require(is_system || node.is_free() || !backing.has(layout.page.touched(node.span()), false),
              "backing: a block in use is not backed");
      if (node.is_live()) {
        require(blocks.entry(node.handle, node.offset) == id,
                "handles: the table lacks a live block");
        require(!layout.is_packed || !node.can_move() || !low.is_free(),
                "best-fit: a block that could slide counts as packed");
        --live, live_bytes += node.size, requested -= node.requested_bytes,
            movable -= node.can_move() ? node.size : 0;
        continue;
      }
      const bool waits =
          node.state == State::clean ||
          !layout.lanes.has_passed(
              node.state == State::held ? node.other_streams.at(node.passed) : node.stream,
              node.ticket);
      ++unlisted;
      require(waits && layout.with_index(id, [&](const auto& index) { return is_in(index, id); }),
              "free-index: a free block is not listed, or waits for nothing");
      require(!node.is_bare || !backing.has(layout.page.within(node.span()), true),
              "backing: a bare block has an idle page");
    }
    for_each(layout.pools[at].islands, blocks, [&](Id id) {
      const Node &island = blocks[id], &around = blocks[blocks.holder(island.offset)];
      --nodes;
      require(layout.islands.find(blocks, by_end(island)) == id && around.state == State::pending &&
                  island.end() <= around.end(),
              "free-index: an island is not inside a pending block");
    });
    const Backing::Table& table = backing.tables[at];
    const std::uint64_t backed =
        is_system
            ? 0
            : count(backing.runs(layout.page.touched({layout.begin(at), layout.end(at)}), true));
    require(table.count == backed && std::cmp_equal(backed, std::ranges::count(table.is_backed, 1)),
            "backing: the pages of an arena are miscounted");
    require(live_bytes == layout.pools[at].live_bytes, "stats: a pool's live bytes are miscounted");
    require(layout.pools[at].islands.is_sound(), "free-index: a bin's bit is wrong");
    pages += backed, allocated -= live_bytes;
  }
  for_each_index(layout, [&](const auto& index) {
    if constexpr (requires { index.rows; })
      require(index.is_sound(), "free-index: a bin's bit is wrong");
    for_each(index, blocks, [&](Id) { --unlisted; });
  });
  for (Id id = blocks.spare; id != 0 && nodes-- != 0;) id = blocks[id].chain;
  for (Id id : blocks.buckets) {
    for (; id != 0 && ++live <= layout.live_blocks;) id = blocks[id].chain;
  }
  for_each_lane(layout.lanes, [&](const Lane& lane) {
    require(layout.lanes.busy.contains(lane.stream) == (lane.finished < lane.freed),
            "ordered: a stream is wrongly busy or idle");
  });
  require(unlisted == 0, "free-index: an entry has no free block");
  require(live == layout.live_blocks && nodes == 0,
          "handles: the table or the slab has a node too many or too few");
  require(requested == 0 && allocated == 0 && movable == 0 &&
              (is_system || pages * layout.page.bytes == context.stats.reserved_bytes.current),
          "stats: a counter is not the sum of what it counts");
  return found;
}

}  // namespace vmmref::core
