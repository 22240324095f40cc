// The heap on virtual memory: auto-growth, best fit, remap and compaction.
#include <algorithm>

#include "allocator/compaction.h"
#include "allocator/fences.h"
#include "allocator/heap.h"
#include "allocator/pools.h"
#include "allocator/rehearsal_driver.h"

namespace vmmref {
namespace {

class PoolHeap final : public Heap {
 public:
  explicit PoolHeap(Context& context)
      : context_(context),
        pools_{Backing(
            {round_up(context.config.segment_size_mb * MiB, context.info.granularity_bytes)})} {}
  PoolHeap(Context& context, Pools pools) : context_(context), pools_(std::move(pools)) {}

  /// A wish, not a need: a device without room for it still serves what fits.
  void preallocate() {
    const Config& config = context_.config;
    const Bytes wishes[] = {config.preallocate_bytes, config.preallocate_small_bytes};
    for (std::size_t pool = 0; pool < pool_count(); ++pool) {
      if (wishes[pool] == 0 || !context_.allows(wishes[pool]) || !reserve()) continue;
      Arena& arena = pools_.arenas[pool];
      const Span span{arena.end(), arena.end_for(arena.end(), wishes[pool])};
      if (pools_.provide(context_, page().touched(span), Pools::Source::create_only)) {
        arena.grow(span.end);
        ++context_.stats.growths;
      }
    }
    (void)tidy();
  }

  [[gnu::flatten]] Placed take_cached(const Request& request) override {
    if (pools_.arenas.empty()) return {};
    Arena& arena = arena_for(request);
    const Arena::Spot spot = arena.find(size_for(request), request.stream);
    if (spot.span.end > arena.end()) return {};
    if (!pools_.backing.backed().contains(page().touched(spot.span))) return {};
    return located(arena.take(spot, request.stream));
  }

  Outcome take(const Request& request, Placed& placed) override {
    const Bytes size = size_for(request);
    // Spares a hopeless request from taking all of the device's pages only to give them back.
    const Bytes least = context_.stats.allocated_bytes.current + size;
    if (const Outcome outcome = context_.allows(least); !outcome) return outcome;
    if (const Outcome outcome = reserve(); !outcome) return outcome;
    Arena& arena = arena_for(request);
    const Arena::Spot spot = arena.find(size, request.stream);
    if (spot.span.end > arena.room().end) return {Outcome::Kind::no_addresses};

    // The arena changes only once the pages are there, so a failed growth leaves it as it was.
    using Source = Pools::Source;
    const Source source = context_.config.remap ? Source::create_then_idle : Source::create_only;
    const Outcome outcome = pools_.provide(context_, page().touched(spot.span), source);
    if (!outcome) return outcome;
    const Span grown{arena.end(), spot.arena_end};
    placed = located(arena.take(spot, request.stream));
    if (grown.size() != 0) {
      ++context_.stats.growths;
      // The pages of the padding are not worth failing for.
      (void)pools_.provide(context_, page().touched(grown), Source::create_only);
    }
    return {};
  }

  Placed find(Address address) override {
    for (Arena& arena : pools_.arenas) {
      Block* block = arena.block_at(address - pools_.backing.base());
      if (block != nullptr && block->is_live()) return located(*block);
    }
    return {};
  }

  [[gnu::flatten]] void free(const Placed& placed) override {
    const Bytes offset = placed.block->offset;
    Arena& main = pools_.arenas.front();
    Arena& arena = offset < main.room().end ? main : pools_.arenas.back();
    arena.free(offset, fences_.note_free(*placed.block));
  }

  void reap() override {
    if (fences_.poll(context_)) finish({});
  }

  std::vector<Snapshot::Progress> unfinished() const override { return fences_.unfinished(); }

  void finish(const std::vector<Snapshot::Progress>& streams) override {
    for (const Snapshot::Progress progress : streams) fences_.advance(progress);
    for (Arena& arena : pools_.arenas) arena.settle(fences_);
  }

  void retire(Stream stream) override {
    finish({{stream, ~Ticket{0}}});
    for (Arena& arena : pools_.arenas) {
      for (const auto& [offset, listed] : arena.blocks()) {
        if (listed.is_live()) disown_stream(*arena.block_at(offset), stream);
      }
      arena.forget(stream);
    }
    (void)fences_.forget_idle(context_);
  }

  Outcome compact(std::vector<Move>& moves) override {
    if (!can_compact(pools_)) return {};
    // Work on a live block can be on any stream, and the allocator has no event that covers it.
    const Result result = context_.driver->synchronize_device(context_.device);
    if (const Outcome outcome = context_.check(Call::synchronize_device, result); !outcome) {
      return outcome;
    }
    return vmmref::compact(context_, pools_, moves);
  }

  Outcome tidy() override { return pools_.backing.tidy(context_); }

  Outcome trim() override {
    const Outcome vacated = pools_.vacate_idle(context_);
    if (const Outcome outcome = tidy(); !outcome) return outcome;
    if (!vacated) return vacated;
    if (const Outcome outcome = fences_.forget_idle(context_); !outcome) return outcome;

    // With nothing left, start afresh: the reservation may be a small one from a bad moment.
    const auto is_empty = [](const Arena& arena) { return arena.is_all_clean(); };
    if (pools_.arenas.empty() || !std::all_of(pools_.arenas.begin(), pools_.arenas.end(), is_empty))
      return {};
    const Outcome outcome = pools_.backing.free_addresses(context_);
    if (outcome) pools_.arenas.clear();
    return outcome;
  }

  Outcome rehearse(const std::function<Outcome(Heap&)>& script) override {
    if (const Outcome outcome = reserve(); !outcome) return outcome;
    RehearsalDriver driver(context_, pools_.backing);
    Context context = context_;
    context.driver = &driver;
    PoolHeap copy(context, pools_);
    const Outcome outcome = script(copy);
    (void)tidy();
    return outcome;
  }

  void close() override {
    for (const Pages run : pools_.backing.backed().all())
      (void)pools_.backing.vacate(context_, run);
    finish(unfinished());
    (void)fences_.forget_idle(context_);
    if (tidy() && !pools_.arenas.empty() && pools_.backing.backed().all().empty()) {
      (void)pools_.backing.free_addresses(context_);
    }
  }

  void describe(Snapshot& snapshot) const override {
    snapshot.system_path = false;
    snapshot.pools.resize(pools_.arenas.size());
    for (std::size_t pool = 0; pool < pools_.arenas.size(); ++pool) {
      pools_.arenas[pool].describe(snapshot.pools[pool]);
    }
    pools_.backing.describe(snapshot);
    fences_.describe(snapshot);
  }

 private:
  PageSize page() const { return pools_.backing.page(); }
  std::size_t pool_count() const { return context_.config.small_pool_threshold_bytes != 0 ? 2 : 1; }
  Placed located(Block& block) const { return {pools_.backing.base() + block.offset, &block}; }

  Bytes size_for(const Request& request) const {
    return round_up(request.bytes, context_.config.alignment_bytes);
  }

  Arena& arena_for(const Request& request) {
    return pools_.arenas[request.bytes < context_.config.small_pool_threshold_bytes ? 1 : 0];
  }

  /// Reserves addresses for all pools at once. Each time it is refused it settles for half as many,
  /// stopping at the device's size on the way.
  Outcome reserve() {
    if (!pools_.arenas.empty()) return {};
    const Config& config = context_.config;
    const Bytes wanted = config.address_reservation_bytes != 0
                             ? config.address_reservation_bytes
                             : std::max(1 * TiB, 16 * context_.info.total_bytes);
    std::uint64_t pages = page().touched({0, wanted}).count();
    const std::uint64_t device = page().touched({0, context_.info.total_bytes}).count();
    for (;; pages = pages > device ? std::max(pages / 2, device) : pages / 2) {
      const Outcome outcome = pools_.backing.reserve(context_, pages * pool_count());
      if (outcome) break;
      if (!outcome.is_shortage() || pages <= 1) return outcome;
    }
    const Arena::Rules rules{page(), config.growth_padding_bytes, config.min_split_bytes};
    for (std::uint64_t pool = 0; pool < pool_count(); ++pool) {
      pools_.arenas.emplace_back(page().span({pool * pages, (pool + 1) * pages}), rules);
    }
    return {};
  }

  Context& context_;
  Pools pools_;
  Fences fences_;
};

}  // namespace

std::unique_ptr<Heap> make_pool_heap(Context& context) {
  auto heap = std::make_unique<PoolHeap>(context);
  heap->preallocate();
  return heap;
}

}  // namespace vmmref
