// A trace ends in the middle of a step. An earlier step that took the same way through the code
// shows what the rest of it would have asked for.
#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "explain/cause/holders.h"

namespace vmmref {
namespace {

struct Act {
  bool is_free = false;
  std::uint32_t stack = 0;
  Bytes bytes = 0;
  /// Once it is made.
  Bytes live_bytes = 0;
  /// Of a request: the block is still live at the OOM.
  bool is_kept = true;

  bool is_like(const Act& other) const { return is_free == other.is_free && stack == other.stack; }
};

/// The latest first: the request that failed, and then the requests and frees before it.
std::vector<Act> acts_back_from(const Trace& trace, std::size_t failure) {
  std::vector<Act> acts;
  std::vector<std::size_t> requests(trace.blocks.size());
  Bytes live = trace.initial_bytes;
  for (const auto& [kind, index] : std::span(trace.events).first(failure)) {
    const bool is_free = kind == Trace::Event::Kind::free;
    if (!is_free && kind != Trace::Event::Kind::alloc) continue;
    const Trace::Block& block = trace.blocks[index];
    if (!is_free) requests[index] = acts.size();
    if (is_free && index >= trace.initial_blocks) acts[requests[index]].is_kept = false;
    live = is_free ? live - block.bytes : live + block.bytes;
    acts.push_back({is_free, block.stack, block.bytes, live});
  }
  const Trace::Failure& failed = trace.failures[trace.events[failure].index];
  const Bytes bytes =
      trace.torch_rules.least_rounded_to(std::min(failed.bytes, kMaxTraceLiveBytes));
  acts.push_back({false, failed.stack, bytes, live + bytes});
  std::ranges::reverse(acts);
  return acts;
}

struct Likeness {
  std::size_t distance = 0, length = 0;
};

/// The place from which the most acts are like the first ones, by the Z algorithm. Each later layer
/// of the earlier step may match as far back as the right one does, so the earliest wins a tie.
Likeness most_alike(const std::vector<Act>& acts) {
  std::vector<std::size_t> lengths(acts.size());
  Likeness best, furthest;
  for (std::size_t at = 1; at < acts.size(); ++at) {
    const std::size_t reach = furthest.distance + furthest.length;
    std::size_t length = at < reach ? std::min(reach - at, lengths[at - furthest.distance]) : 0;
    while (at + length < acts.size() && acts[length].is_like(acts[at + length])) ++length;
    lengths[at] = length;
    if (at + length > reach) furthest = {at, length};
    if (length >= best.length) best = {at, length};
  }
  return best;
}

}  // namespace

std::optional<Bytes> foresee_peak(const Trace& trace, std::size_t failure) {
  if (trace.failures[trace.events[failure].index].stack == 0) return std::nullopt;
  const std::vector<Act> acts = acts_back_from(trace, failure);
  const auto [distance, length] = most_alike(acts);
  if (length == 0) return std::nullopt;
  // What each size of that step has become in this one. One that has not come up is taken to stay.
  std::map<Bytes, Bytes> sizes;
  for (std::size_t i = 0; i < std::min(length, distance); ++i)
    sizes.try_emplace(acts[distance + i].bytes, acts[i].bytes);
  // The step ends where the least is live.
  Bytes live = acts[0].live_bytes, highest = live, lowest = live, peak = live;
  for (std::size_t i = distance - 1; i != 0 && live <= kMaxTraceLiveBytes; --i) {
    const auto known = sizes.find(acts[i].bytes);
    const Bytes bytes = known != sizes.end() ? known->second : acts[i].bytes;
    if (acts[i].is_free) live -= std::min(live, bytes);
    // What that step kept, such as an optimizer's state, is counted already.
    if (!acts[i].is_free && !acts[i].is_kept) live += bytes;
    highest = std::max(highest, live);
    if (live < lowest) std::tie(lowest, peak) = std::pair(live, highest);
  }
  return peak > acts[0].live_bytes ? std::optional(peak) : std::nullopt;
}

}  // namespace vmmref
