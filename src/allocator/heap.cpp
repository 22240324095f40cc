#include "allocator/heap.h"

#include <atomic>

namespace vmmref::core {
namespace {

/// Shared by all allocators, so that none takes another's handle for its own.
std::atomic<std::uint64_t> last_handle = 0;

std::uint64_t draw_handle(const PlannedRequest& planned) {
  return planned.movable ? ++last_handle : 0;
}

/// Of a free block's pages: the higher, the later they will probably be wanted. Best fit hands out
/// a large block last, and an arena's top is in use only at its peaks. The weights come from
/// bench_remap, where either reason alone does worse on some trace.
std::uint64_t coldness(Pages unused) { return unused.end + 4 * unused.count(); }

}  // namespace

Outcome Heap::open() {
  const Config& config = context.config;
  const DeviceInfo& info = context.info;
  if (const Outcome outcome = context.call(Call::open, &Driver::open, context.info); !outcome)
    return outcome;
  if (const double share = config.per_process_memory_fraction; share < 1) {
    context.limit_bytes = static_cast<Bytes>(share * static_cast<double>(info.total_bytes));
  }
  if (config.limit_bytes != 0)
    context.limit_bytes = std::min(config.limit_bytes, context.limit_bytes.value_or(~Bytes{0}));
  is_open = true;
  is_system = !info.has_vmm || config.system_path;
  if (is_system) {
    layout.set_room(layout.blocks[Blocks::post(0)].offset = ~Bytes{0});
    return {};
  }
  layout.page = backing.page = {round_up(config.segment_size_mb * MiB, info.granularity_bytes)};
  layout.padding_bytes = config.growth_padding_bytes;
  layout.min_split_bytes = config.min_split_bytes;

  // A wish, not a need: a device without room for it still serves what fits.
  for (std::size_t pool = 0; pool < pool_count(); ++pool) {
    const Bytes wish = pool == 0 ? config.preallocate_bytes : config.preallocate_small_bytes;
    if (wish == 0 || !context.allows(wish) || !reserve()) continue;
    const Span span{layout.end(pool), layout.end_for(pool, layout.end(pool) + wish)};
    layout.prepare(Stream::legacy);
    if (!provide(layout.page.touched(span), Source::create_only)) continue;
    layout.resize(pool, span.end);
    ++context.stats.growths;
  }
  (void)tidy();
  return {};
}

/// Reserves addresses for all pools at once. Each time it is refused it settles for half as many,
/// stopping at the device's size on the way.
Outcome Heap::reserve() {
  if (layout.room_bytes != 0) return {};
  const Bytes setting = context.config.address_reservation_bytes, total = context.info.total_bytes;
  const Bytes page = layout.page.bytes, device = round_up(total, page) / page;
  std::uint64_t pages = round_up(setting != 0 ? setting : std::max(TiB, 16 * total), page) / page;
  for (is_cramped = false;; pages = pages > device ? std::max(pages / 2, device) : pages / 2) {
    const Outcome outcome = context.call(Call::reserve, &Driver::reserve,
                                         pages * page * pool_count(), 0, 0, backing.base);
    if (outcome) layout.set_room((backing.room = pages) * page);
    is_cramped |= !outcome;
    if (!outcome.is_shortage() || pages <= 1) return outcome;
  }
}

std::size_t Heap::pool_for(const Request& request) const {
  const Bytes bytes = context.config.paddle_rules ? size_for(request) : request.bytes;
  return bytes < context.config.small_pool_threshold_bytes ? 1 : 0;
}

Id Heap::holder(Address address) {
  const Bytes offset = address - backing.base;
  Id id = layout.blocks.entry(0, offset);
  if (id == 0) id = layout.blocks.holder(offset);
  const Node& node = layout.blocks[id];
  return node.is_live() && offset - node.offset < node.size ? id : 0;
}

Id Heap::commit(Id id) {
  context.stats.requested_bytes.add(layout.blocks[id].requested_bytes);
  context.stats.allocated_bytes.add(layout.blocks[id].size);
  return id;
}

[[gnu::flatten]] Id Heap::take_cached(const PlannedRequest& planned) {
  if (is_system) return 0;
  const Request& request = planned.request;
  const std::size_t pool = pool_for(request);
  const Layout::Spot spot = layout.find(pool, size_for(request), layout.prepare(request.stream));
  if (spot.span.end > layout.end(pool)) return 0;
  const bool has_gaps =
      layout.begin(pool) + backing.tables[pool].count * layout.page.bytes != layout.end(pool);
  if (has_gaps && backing.has(layout.page.touched(spot.span), false)) return 0;
  return commit(layout.take(spot, request, draw_handle(planned)));
}

Outcome Heap::take(const PlannedRequest& planned, bool compacted, Id& id) {
  const Request& request = planned.request;
  const Bytes size = size_for(request);
  const Lane& lane = layout.prepare(request.stream);
  if (is_system) {
    if (context.obtain) return context.obtain(size);
    (void)tidy();
    if (const Outcome outcome = obtain(size); !outcome) return outcome;
    const Id next = layout.blocks.holder(address(unreturned.back()));
    layout.occupy(id = layout.blocks.link(unreturned.back(), next), request, draw_handle(planned));
    unreturned.pop_back();
    ++context.stats.growths;
    commit(id);
    return {};
  }
  // Spares a hopeless request from taking all of the device's pages only to give them back.
  Outcome outcome = context.allows(context.stats.allocated_bytes.current + size);
  if (outcome) outcome = reserve();
  if (!outcome) return outcome;
  const bool whole = grows_as_paddle() && context.config.native_compact && !compacted;
  const Layout::Spot spot = layout.find(pool_for(request), size, lane, whole);
  if (spot.span.end > layout.begin(spot.pool + 1)) return {Outcome::Kind::no_addresses};

  // The arena changes only once the pages are there, so a failed growth leaves it as it was.
  const Span grown{layout.end(spot.pool), spot.arena_end};
  const Span needed{spot.span.begin,
                    grows_as_paddle() && grown.size() != 0 ? grown.end : spot.span.end};
  outcome = provide(layout.page.touched(needed),
                    context.config.remap ? Source::create_then_idle : Source::create_only);
  if (!outcome) return outcome;
  id = commit(layout.take(spot, request, draw_handle(planned)));
  context.stats.growths += grown.size() != 0 ? 1 : 0;
  try {
    (void)provide(layout.page.touched(grown), Source::create_only);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The pages of the padding are not worth failing for.
  }
  return {};
}

Outcome Heap::obtain(Bytes bytes) {
  Gauge& reserved = context.stats.reserved_bytes;
  if (!is_system)
    return backing.gather(context, backing.spares.size() + (bytes > reserved.current ? 1 : 0));
  Blocks& blocks = layout.blocks;
  layout.prepare(Stream::legacy);
  unreturned.reserve(blocks.nodes.capacity());
  const Bytes size = raw_size(bytes);
  Address raw = 0;
  Outcome outcome = context.allows(reserved.current + size);
  if (outcome) outcome = context.call(Call::allocate, &Driver::allocate, size, raw);
  if (!outcome) return outcome;
  reserved.add(size);
  const Address address = round_up(raw, context.config.alignment_bytes);
  const Id id = blocks.make(0, {address, address + bytes});
  blocks[id].skipped_bytes = static_cast<std::uint32_t>(address - raw);
  unreturned.push_back(id);
  return {};
}

[[gnu::flatten]] void Heap::free(Id id) {
  Node& node = layout.blocks[id];
  context.stats.requested_bytes.current -= node.requested_bytes;
  context.stats.allocated_bytes.current -= node.size;
  if (!is_system) return layout.free(id);
  layout.release(id);
  node.other_streams.clear();
  unreturned.push_back(layout.blocks.unlink(id));
  (void)tidy();
}

/// Up to `wanted` idle pages outside `keep`. The largest blocks come first, a few at a time, and
/// among those the coldest. Pages come from the top of a block, since a request gets its bottom.
std::vector<Pages> Heap::find_idle(std::uint64_t wanted, Pages keep) {
  constexpr std::size_t kRivals = 16;
  std::vector<Pages> found, rivals;
  for (Layout::Pool& pool : layout.pools) {
    const auto is_large = [&](Id id) {
      return id != 0 && layout.blocks[id].size >= layout.page.bytes;
    };
    for (Id id = pool.clean.find_below(layout.blocks); wanted != 0 && is_large(id);
         rivals.clear()) {
      for (; is_large(id) && rivals.size() < kRivals;
           id = pool.clean.find_below(layout.blocks, by_size(layout.blocks[id]))) {
        const Pages unused = layout.page.within(layout.blocks[id].span());
        backing.has(unused, true) ? rivals.push_back(unused) : layout.mark_bare(id, true);
      }
      std::ranges::stable_sort(rivals, std::greater{}, coldness);
      for (const Pages unused : rivals) {
        for (const Pages part : {Pages{std::max(unused.begin, keep.end), unused.end},
                                 Pages{unused.begin, std::min(unused.end, keep.begin)}}) {
          for (const Pages run : backing.runs(part, true, wanted))
            wanted -= found.emplace_back(run).count();
        }
      }
    }
  }
  return found;
}

Outcome Heap::provide(Pages pages, Source source) {
  const std::vector<Pages> holes = backing.runs(pages, false);
  const std::uint64_t needed = count(holes);
  // Turns idle pages into spares, or gives `shortage` if there are too few.
  const auto remap = [&](Outcome shortage) {
    const std::uint64_t lacking = needed - std::min(needed, backing.spares.size());
    const std::vector<Pages> idle = find_idle(lacking, pages);
    return count(idle) < lacking ? shortage : backing.vacate(context, idle);
  };
  if (needed == 0) return {};
  Outcome outcome = source == Source::idle_then_create ? remap({}) : Outcome{};
  if (outcome) outcome = backing.gather(context, needed);
  if (outcome.is_shortage() && source != Source::create_only) outcome = remap(outcome);
  return outcome ? backing.back(context, holes) : outcome;
}

void Heap::reap() {
  std::vector<Progress> streams = layout.lanes.unfinished();
  for (Progress& seen : streams) {
    Lane& lane = layout.lanes.busy.at(seen.stream);
    // At most two rounds: an earlier fence, then a new one. The event is not recorded anew until it
    // has fired, or a busy stream would never be seen to advance.
    for (seen.finished = lane.finished; seen.finished < lane.freed; seen.finished = lane.fenced) {
      if (lane.event == Event::none &&
          !context.call(Call::create_event, &Driver::create_event, lane.event))
        break;
      if (lane.fenced <= seen.finished) {
        if (!context.call(Call::record_event, &Driver::record_event, lane.event, lane.stream))
          break;
        lane.fenced = lane.freed;
      }
      if (!context.call(Call::query_event, &Driver::query_event, lane.event)) break;
    }
  }
  layout.settle(streams);
}

Outcome Heap::destroy_event(Lane& lane) {
  if (lane.event == Event::none) return {};
  const Outcome outcome = context.call(Call::destroy_event, &Driver::destroy_event, lane.event);
  if (outcome) lane.event = Event::none;
  return outcome;
}

void Heap::retire(Stream stream) {
  Lane* lane = layout.lanes.find(stream);
  if (lane == nullptr) return;
  layout.settle(std::array{Progress{stream, lane->freed}});
  lane->since = ++layout.lanes.era;
  // An event that the driver will not take back waits in its lane for a trim.
  if (destroy_event(*lane)) layout.lanes.idle.erase(stream);
}

Outcome Heap::tidy() {
  for (; !unreturned.empty(); unreturned.pop_back()) {
    const Node& node = layout.blocks[unreturned.back()];
    const Outcome outcome =
        context.call(Call::free, &Driver::free, node.offset - node.skipped_bytes);
    if (!outcome) return outcome;
    context.stats.reserved_bytes.current -= raw_size(node.size);
    layout.blocks.recycle(unreturned.back());
  }
  return backing.tidy(context);
}

Outcome Heap::trim() {
  const Outcome vacated = backing.vacate(context, find_idle(~0ULL, {}));
  Outcome outcome = tidy();
  if (outcome) outcome = vacated;
  for (auto& [stream, lane] : layout.lanes.idle) {
    if (outcome) outcome = destroy_event(lane);
  }
  if (!outcome || backing.room == 0 || context.stats.allocated_bytes.current != 0) return outcome;

  // With nothing left, start afresh: the reservation may be a small one from a bad moment.
  Layout fresh{layout.page, layout.padding_bytes, layout.min_split_bytes};
  fresh.lanes.last_ticket = layout.lanes.last_ticket;
  outcome = context.call(Call::free_addresses, &Driver::free_addresses, backing.base,
                         layout.begin(pool_count()));
  if (outcome) std::tie(layout, backing) = std::tuple(std::move(fresh), Backing{backing.page});
  return outcome;
}

void Heap::close() {
  for (Id id = 0; id < layout.blocks.nodes.size(); ++id) {
    if (layout.blocks[id].is_block && layout.blocks[id].is_live()) free(id);
  }
  layout.settle(layout.lanes.unfinished());
  // A refusal ends a trim, so this goes on until two in a row have given nothing back.
  const Bytes& reserved = context.stats.reserved_bytes.current;
  for (Bytes before = reserved, in_vain = 0; in_vain < 2 && !trim(); before = reserved)
    in_vain = reserved < before ? 0 : in_vain + 1;
}

}  // namespace vmmref::core
