// What a heap tells of itself: the OOM report and the snapshot.
#include "allocator/heap.h"

namespace vmmref::core {

using State = Block::State;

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
      if (!block.is_live()) continue;
      layout.lanes.refresh(block);
      block.ticket = 0;
      if (block.handle != 0) out.handles.push_back({block.handle, address(id)});
    }
    for (const Id id : unreturned)
      pool.blocks.push_back({blocks[id].offset, blocks[id].size, State::held});
    for_each(layout.pools[at].islands, blocks, [&](Id id) {
      pool.islands.push_back({blocks[id].offset, blocks[id].end()});
    });
    std::ranges::sort(pool.islands, {}, &Snapshot::Run::begin);
    std::vector<Pages> runs = backing.runs({at * backing.room, (at + 1) * backing.room}, true);
    std::ranges::reverse(runs);
    for (const Pages run : runs) {
      const bool continues = !out.backed.empty() && out.backed.back().end == run_of(run).begin;
      (continues ? out.backed.back() : out.backed.emplace_back(run_of(run))).end = run_of(run).end;
      for (auto page = run.begin; page < run.end; ++page)
        out.pages.push_back({page * layout.page.bytes, backing.handle(page)});
    }
  }
  layout.for_each_index([&](const auto& index) {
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
  layout.lanes.for_each([&](const Lane& lane) {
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

}  // namespace vmmref::core
