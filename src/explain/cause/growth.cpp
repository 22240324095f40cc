// Finds the steps of a job's loop, and what it keeps from each. A pass through a model's layers and
// the building of a model also take more and more, and are not steps.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

#include "explain/cause/holders.h"
#include "explain/layout.h"

namespace vmmref {
namespace {

using Happening = Trace::Event::Kind;
constexpr std::size_t kFewestSteps = 5;

/// The events at which the job came anew to one place in its code.
struct Arrivals {
  std::vector<std::size_t> events;
  bool is_in_model = false;
};

/// Without frames a size stands for a place.
std::map<std::size_t, Arrivals> arrivals(const Trace& trace, std::size_t end) {
  std::map<std::size_t, Arrivals> places;
  const bool has_frames = trace.stacks.size() > 1;
  std::size_t last = 0;
  bool has_freed = false;
  for (std::size_t i = 0; i < end; ++i) {
    has_freed |= trace.events[i].kind == Happening::free;
    if (trace.events[i].kind != Happening::alloc) continue;
    const Trace::Block& block = trace.blocks[trace.events[i].index];
    const Trace::Stack& stack = trace.stacks[block.stack];
    if (has_frames && (block.stack == 0 || stack.sets_up)) continue;
    const std::size_t place = has_frames ? stack.place_in_loop : block.bytes;
    if (place != last || (has_freed && !stack.is_in_model)) {
      places[place].events.push_back(i);
      places[place].is_in_model = stack.is_in_model;
    }
    last = place;
    has_freed = false;
  }
  return places;
}

/// Most places in a loop are reached once in each step, so the median place marks them. One inside
/// a model will do only for lack of others, and if it is reached more often than a model has
/// layers.
std::vector<std::size_t> step_starts(const Trace& trace, std::size_t end) {
  constexpr std::size_t kMostLayers = 200;
  std::array<std::vector<std::vector<std::size_t>>, 2> loops;
  for (auto& [place, each] : arrivals(trace, end)) {
    const std::size_t count = each.events.size();
    const std::size_t period = (each.events.back() - each.events.front()) / count + 1;
    if (count >= (each.is_in_model ? kMostLayers : kFewestSteps) &&
        end - each.events.back() <= 4 * period)
      loops.at(each.is_in_model ? 1 : 0).push_back(std::move(each.events));
  }
  auto& found = loops.at(loops[0].empty() ? 1 : 0);
  std::ranges::stable_sort(found, {}, [](const auto& events) { return events.size(); });
  return found.empty() ? std::vector<std::size_t>{} : std::move(found[(found.size() - 1) / 2]);
}

/// One group's live bytes.
struct Level {
  struct Point {
    std::size_t step = 0;
    Bytes bytes = 0;
  };
  /// Those that are live at the end.
  std::vector<BlockId> kept{};
  Bytes now = 0, lowest_in_step = 0;
  /// The lowest of each step, where that differs from the step before.
  std::vector<Point> points{};
  /// Blocks that were freed two steps or more after their own, as those of a queue are.
  std::size_t evictions = 0;
  bool is_listed = false;

  void end_step(std::size_t step) {
    if (points.empty() && step != 0) points.push_back({});
    if (points.empty() || points.back().bytes != lowest_in_step)
      points.push_back({step, lowest_in_step});
    is_listed = std::exchange(lowest_in_step, now) != now;
  }
};

/// It goes by the floor, the least that is live from each step on. That must rise, and no more
/// slowly at the end than at first, for a queue or a cache that fills up levels off.
std::optional<Explanation::Growth> growth_of(const Level& level, std::size_t steps) {
  std::vector<Level::Point> floor;
  std::size_t falls = 0;
  Bytes peak = 0, earlier_peak = 0;
  for (const Level::Point& point : level.points) {
    falls += !floor.empty() && point.bytes < floor.back().bytes ? 1 : 0;
    while (!floor.empty() && floor.back().bytes >= point.bytes) floor.pop_back();
    if (floor.empty()) std::tie(earlier_peak, falls) = std::pair(peak, 0);
    peak = std::max(peak, point.bytes);
    floor.push_back(point);
  }
  // Sizes that merely vary, and a queue that is still filling, give a floor of a few rises too.
  if (floor.size() <
          kFewestSteps + std::min<std::size_t>(4 * std::max(falls, level.evictions), 12) ||
      floor.back().bytes <= 2 * earlier_peak)
    return std::nullopt;
  const auto rise_from = [&](std::size_t first,
                             bool is_strict) -> std::optional<Explanation::Growth> {
    const std::size_t count = steps - 1 - first;
    const auto at_third = [&](std::size_t third) {
      const std::size_t step = first + count * third / 3;
      return std::prev(std::ranges::upper_bound(floor, step, {}, &Level::Point::step))->bytes;
    };
    const Bytes early = at_third(1) - at_third(0), middle = at_third(2) - at_third(1),
                late = at_third(3) - at_third(2);
    if (std::min(middle, late) < std::max<Bytes>(1, is_strict ? early / 4 * 3 : early / 2))
      return std::nullopt;
    return Explanation::Growth{"", count, (early + middle + late) / count, floor.back().bytes};
  };
  const std::size_t first = floor[1].step - 1;
  if (auto growth = rise_from(first, falls != 0); growth || falls + level.evictions != 0)
    return growth;
  // It may have begun with a leap, as the cache of a long prompt does.
  auto growth = rise_from(first + (steps - first) / 3, true);
  return growth && growth->steps * growth->bytes_per_step >= growth->bytes / 50 ? growth
                                                                                : std::nullopt;
}

}  // namespace

std::vector<Explanation::Growth> find_growth(const Trace& trace, const Lines& lines,
                                             std::size_t end) {
  const std::vector<std::size_t> starts = step_starts(trace, end);
  if (starts.empty()) return {};
  std::vector<std::uint32_t> sites(trace.stacks.size());
  for (std::uint32_t stack = 0; stack < sites.size(); ++stack)
    sites[stack] = lines.site_of(trace, stack);
  std::map<std::pair<std::uint32_t, Bytes>, Level> levels;
  std::vector<Level*> changed;
  const auto level_of = [&](BlockId id) -> Level& {
    const Trace::Block& block = trace.blocks[id];
    return levels[{sites[block.stack], block.stack == 0 ? block.bytes : 0}];
  };
  const auto count = [&](BlockId id, bool is_alloc) {
    const Trace::Block& block = trace.blocks[id];
    Level& level = level_of(id);
    level.now = is_alloc ? level.now + block.bytes : level.now - block.bytes;
    level.lowest_in_step = id < trace.initial_blocks && is_alloc
                               ? level.now
                               : std::min(level.lowest_in_step, level.now);
    if (!std::exchange(level.is_listed, true)) changed.push_back(&level);
  };
  for (BlockId id = 0; id < trace.initial_blocks; ++id) count(id, true);
  std::size_t step = 0, signs_of_work = 0;
  Bytes freed_bytes = 0;
  std::vector<std::size_t> born(trace.blocks.size());
  const auto end_step = [&] {
    for (Level* level : changed) level->end_step(step);
    std::erase_if(changed, [](const Level* level) { return !level->is_listed; });
    ++step;
  };
  for (std::size_t i = 0; i < end; ++i) {
    if (step < starts.size() && i == starts[step]) end_step();
    const auto [kind, index] = trace.events[i];
    if (kind == Happening::alloc || kind == Happening::free) count(index, kind == Happening::alloc);
    if (step != 0 && kind == Happening::alloc) {
      born[index] = step;
      const Trace::Stack& stack = trace.stacks[trace.blocks[index].stack];
      signs_of_work += stack.is_in_model && !stack.sets_up ? 1 : 0;
    }
    if (kind != Happening::free || step == 0) continue;
    ++signs_of_work;
    freed_bytes += trace.blocks[index].bytes;
    level_of(index).evictions += born[index] != 0 && born[index] + 2 <= step ? 1 : 0;
  }
  end_step();
  // A loop that frees nothing and runs no model fills a list, as with the caches of each layer.
  if (signs_of_work < starts.size() / 2) return {};
  for (const BlockId id : live_before(trace, end)) level_of(id).kept.push_back(id);

  std::vector<Explanation::Growth> found;
  Bytes live_bytes = 0, grown_bytes = 0;
  for (const auto& [key, level] : levels) live_bytes += level.now;
  for (const auto& [key, level] : levels) {
    auto growth = level.now <= live_bytes / 1000 ? std::nullopt : growth_of(level, step);
    if (!growth) continue;
    const Trace::Block& example = trace.blocks[level.kept[level.kept.size() / 2]];
    const Trace::Stack& stack = trace.stacks[example.stack];
    growth->label = lines.label_of(trace, example);
    if (stack.is_in_model && stack.caller_site != key.first)
      growth->via = trace.sites[stack.caller_site];
    growth->enlarges = born[level.kept.front()] + 3 >= step && level.kept.size() >= 2;
    grown_bytes += growth->steps * growth->bytes_per_step;
    found.push_back(std::move(*growth));
  }
  // Without frames, a layer is told from a step only by keeping much of what it takes.
  if (trace.stacks.size() == 1 && freed_bytes / 8 < grown_bytes) return {};
  std::ranges::stable_sort(found, std::greater{}, &Explanation::Growth::bytes);
  return found;
}

}  // namespace vmmref
