#include "allocator/pools.h"

#include <algorithm>

namespace vmmref {
namespace {

/// The pages of the clean blocks, first those that will probably be wanted last. Best fit hands out
/// a large block last, and an arena's top is in use only at its peaks. The weights come from
/// bench_remap, where either reason alone does worse on some trace.
std::vector<Pages> coldest_first(const Arena& arena) {
  std::vector<Pages> blocks;
  arena.for_each_unused([&](Pages unused) {
    blocks.push_back(unused);
    return true;
  });
  const auto coldness = [](Pages pages) { return pages.end + 4 * pages.count(); };
  std::stable_sort(blocks.begin(), blocks.end(),
                   [&](Pages a, Pages b) { return coldness(a) > coldness(b); });
  return blocks;
}

/// Up to `wanted` idle pages outside `keep`. They come from the top of each block, since a request
/// gets its bottom.
std::vector<Pages> find_idle(const Pools& pools, std::uint64_t wanted, Pages keep) {
  std::vector<Pages> found;
  const auto take_from = [&](Pages pages) {
    const std::vector<Pages> runs = pools.backing.backed().present(pages);
    for (auto run = runs.rbegin(); run != runs.rend() && wanted != 0; ++run) {
      const std::uint64_t taken = std::min(wanted, run->count());
      found.push_back({run->end - taken, run->end});
      wanted -= taken;
    }
  };
  for (const Arena& arena : pools.arenas) {
    for (const Pages unused : coldest_first(arena)) {
      if (wanted == 0) return found;
      take_from({std::max(unused.begin, keep.end), unused.end});
      take_from({unused.begin, std::min(unused.end, keep.begin)});
    }
  }
  return found;
}

Outcome vacate(Context& context, Backing& backing, const std::vector<Pages>& runs) {
  for (const Pages run : runs) {
    if (const Outcome outcome = backing.vacate(context, run); !outcome) return outcome;
  }
  return {};
}

/// Turns idle pages into spares until there are `needed`; or gives `shortage` if there are too few.
Outcome remap(Context& context, Pools& pools, std::uint64_t needed, Pages keep, Outcome shortage) {
  const std::uint64_t lacking = needed - pools.backing.spare_count();
  const std::vector<Pages> idle = find_idle(pools, lacking, keep);
  if (count(idle) < lacking) return shortage;
  ++context.stats.remaps;
  context.stats.remapped_bytes += lacking * pools.backing.page().bytes;
  return vacate(context, pools.backing, idle);
}

}  // namespace

Outcome Pools::provide(Context& context, Pages pages, Source source) {
  const std::vector<Pages> holes = backing.backed().absent(pages);
  if (holes.empty()) return {};
  const std::uint64_t needed = count(holes);

  Outcome outcome;
  if (source == Source::idle_then_create && backing.spare_count() < needed) {
    outcome = remap(context, *this, needed, pages, {});
  }
  if (outcome) outcome = backing.gather(context, needed);
  if (outcome.is_shortage() && source != Source::create_only) {
    outcome = remap(context, *this, needed, pages, outcome);
  }
  return outcome ? backing.back(context, holes) : outcome;
}

Outcome Pools::vacate_idle(Context& context) {
  return vacate(context, backing, find_idle(*this, backing.reservation().count(), {}));
}

}  // namespace vmmref
