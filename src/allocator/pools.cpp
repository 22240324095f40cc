#include "allocator/pools.h"

#include <algorithm>

namespace vmmref {
namespace {

/// Of a free block's pages: the higher, the later they will probably be wanted. Best fit hands out
/// a large block last, and an arena's top is in use only at its peaks. The weights come from
/// bench_remap, where either reason alone does worse on some trace.
std::uint64_t coldness(Pages unused) { return unused.end + 4 * unused.count(); }

/// As Arena::for_each_unused, but the largest few blocks come coldest first.
template <class Visit>
void for_each_coldest(const Arena& arena, Visit&& visit) {
  constexpr std::size_t kRivals = 16;
  std::vector<Pages> rivals;
  arena.for_each_unused([&](Pages unused) {
    rivals.push_back(unused);
    return rivals.size() < kRivals;
  });
  std::stable_sort(rivals.begin(), rivals.end(),
                   [](Pages a, Pages b) { return coldness(a) > coldness(b); });
  for (const Pages unused : rivals) {
    if (!visit(unused)) return;
  }
  std::size_t seen = 0;
  arena.for_each_unused([&](Pages unused) { return ++seen <= kRivals || visit(unused); });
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
    for_each_coldest(arena, [&](Pages unused) {
      take_from({std::max(unused.begin, keep.end), unused.end});
      take_from({unused.begin, std::min(unused.end, keep.begin)});
      return wanted != 0;
    });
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
