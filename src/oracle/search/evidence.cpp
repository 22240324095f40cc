#include "oracle/search/evidence.h"

#include <map>

namespace vmmref {
namespace {

using Seen = Sighting::Kind;
using Sightings = std::span<const Sighting>;

template <class Test>
const Sighting* last_where(Sightings sightings, Test test) {
  const auto found = std::find_if(sightings.rbegin(), sightings.rend(), test);
  return found == sightings.rend() ? nullptr : &*found;
}
const Sighting* last_of(Sightings sightings, Seen kind) {
  return last_where(sightings, [&](const Sighting& seen) { return seen.kind == kind; });
}
const Sighting* first_of(Sightings sightings, Seen kind) {
  const auto found = std::ranges::find(sightings, kind, &Sighting::kind);
  return found == sightings.end() ? nullptr : &*found;
}

std::optional<Clue> clue(const Sighting* seen, std::string_view what) {
  if (seen == nullptr) return std::nullopt;
  const std::string_view call = seen->kind == Seen::call ? name_of(seen->call.call) : "";
  return Clue{fmt::format(fmt::runtime(what), call), seen->stack, seen->call.call,
              seen->kind == Seen::thrown, seen->kind == Seen::host_free};
}

bool succeeded(const Sighting& seen, std::initializer_list<Call> calls) {
  return seen.kind == Seen::call && seen.call.result == Result::success &&
         std::ranges::count(calls, seen.call.call) != 0;
}

/// Of a hang, the outer frames that all samples share. The innermost of them has the loop.
std::optional<Clue> death_of(Sightings step, const Violation& violation) {
  const Sighting* first = first_of(step, Seen::death);
  if (first == nullptr) return std::nullopt;
  RawStack stack = first->stack;
  const bool crashed = violation.way == "crash" || violation.way == "race";
  for (const Sighting& other : step) {
    if (crashed || other.kind != Seen::death || other.stack.depth == 0) continue;
    std::size_t shared = 0;
    while (shared < std::min(stack.depth, other.stack.depth) &&
           stack.frames[stack.depth - 1 - shared].function_offset ==
               other.stack.frames[other.stack.depth - 1 - shared].function_offset)
      ++shared;
    if (shared == 0) continue;
    std::shift_left(stack.frames.begin(), stack.frames.begin() + std::ptrdiff_t(stack.depth),
                    std::ptrdiff_t(stack.depth - shared));
    stack.depth = shared;
  }
  if (stack.depth == 0) return std::nullopt;
  // A bad access is the doing of the very function that makes it.
  const bool gave_up = violation.signature.find("-abort-") != std::string::npos ||
                       violation.signature.find("-exit-") != std::string::npos;
  return Clue{violation.way == "race" ? "The later access was made"
              : crashed               ? "It died"
                                      : "It was stuck",
              stack, Call::any, gave_up};
}

std::optional<Clue> act_in(Sightings step, const Violation& violation) {
  using enum Invariant;
  const Invariant broken = violation.invariant;
  const std::string& way = violation.way;
  if (broken == terminates) return death_of(step, violation);
  if (broken == ordered || broken == legal_calls)
    return clue(first_of(step, Seen::note), "The call was made");
  if (way == "error") return clue(first_of(step, Seen::thrown), "It threw");
  if (way == "threw" || way == "unlisted") return clue(last_of(step, Seen::thrown), "It threw");
  if (broken == accessible || broken == contents || way == "unmapped" || way == "harm") {
    const auto harms = [&](const Sighting& seen) {
      return succeeded(seen, {Call::unmap, Call::free}) ||
             (broken != accessible && succeeded(seen, {Call::copy}));
    };
    return clue(last_where(step, harms), "The last {} of that call was made");
  }
  if (broken != honest_oom && broken != waste) return std::nullopt;
  const auto is_refusal = [](const Sighting& seen) {
    return seen.kind == Seen::call && seen.call.result == Result::out_of_memory;
  };
  return clue(last_where(step, is_refusal), "The driver refused its last {}");
}

/// The calls that have acquired what has not been given back.
std::vector<const Sighting*> outstanding(Sightings sightings) {
  std::map<std::pair<Call, std::uint64_t>, const Sighting*> held;
  std::uint64_t events = 0;
  for (const Sighting& seen : sightings) {
    if (seen.kind != Seen::call || seen.call.result != Result::success) continue;
    const auto& [call, device, address, bytes, result, injected, memory, remaps] = seen.call;
    const auto handle = static_cast<std::uint64_t>(memory);
    if (call == Call::create) held[{call, handle}] = &seen;
    if (call == Call::allocate || call == Call::map || call == Call::reserve)
      held[{call, address}] = &seen;
    if (call == Call::create_event) held[{call, ++events}] = &seen;
    if (call == Call::release) held.erase({Call::create, handle});
    if (call == Call::free) held.erase({Call::allocate, address});
    if (call == Call::free_addresses) held.erase({Call::reserve, address});
    if (call == Call::destroy_event && events != 0) held.erase({Call::create_event, events--});
    if (call == Call::unmap)
      held.erase(held.lower_bound({Call::map, address}),
                 held.lower_bound({Call::map, address + bytes}));
  }
  std::vector<const Sighting*> calls;
  calls.reserve(held.size());
  for (const auto& [key, seen] : held) calls.push_back(seen);
  std::ranges::sort(calls);
  return calls;
}

/// What grows is acquired most often. What a trim has left is memory.
const Sighting* leak_in(Sightings sightings, bool grows) {
  const std::vector<const Sighting*> held = outstanding(sightings);
  std::map<Call, std::size_t> counts;
  for (const Sighting* seen : held) ++counts[seen->call.call];
  const auto rank = [&](const Sighting* seen) {
    const Call call = seen->call.call;
    const int weight = call == Call::create || call == Call::allocate ? 2
                       : call == Call::map                            ? 1
                                                                      : 0;
    return std::tuple(grows ? counts[call] : 0, weight, seen);
  };
  const auto most = std::ranges::max_element(held, {}, rank);
  if (most != held.end()) return *most;
  // A handle that was retained outlives its first release.
  return last_where(sightings,
                    [](const Sighting& seen) { return succeeded(seen, {Call::create}); });
}

const Sighting* unmapping_of(const Sighting* leak, Sightings sightings) {
  if (leak == nullptr || leak->call.call != Call::create) return nullptr;
  const Sighting* map = last_where(sightings, [&](const Sighting& seen) {
    return succeeded(seen, {Call::map}) && seen.call.memory == leak->call.memory;
  });
  return last_where(sightings, [&](const Sighting& seen) {
    return map != nullptr && &seen > map && succeeded(seen, {Call::unmap}) &&
           map->call.address - seen.call.address < seen.call.bytes;
  });
}

std::optional<Clue> origin_of(Sightings sightings, Sightings step, const Violation& violation) {
  if (const Sighting* freed = last_of(step, Seen::misused_free))
    return clue(freed, "The host memory was freed");
  // A note is made before its call returns.
  const Sighting* note = violation.address == 0 ? first_of(step, Seen::note) : nullptr;
  const Sighting* noted =
      note != nullptr ? first_of({note, step.data() + step.size()}, Seen::call) : nullptr;
  if (noted != nullptr) sightings = {sightings.data(), noted};
  const CallRecord about =
      noted != nullptr ? noted->call : CallRecord{.address = violation.address};
  const auto made_it = [&](const Sighting& seen) {
    return (succeeded(seen, {Call::map, Call::allocate}) &&
            about.address - seen.call.address < seen.call.bytes) ||
           (succeeded(seen, {Call::create}) && seen.call.memory == about.memory);
  };
  return clue(last_where(sightings, made_it), "The memory was acquired by {}");
}

std::string_view function_that_shows(const Violation& violation) {
  using enum Invariant;
  const Invariant broken = violation.invariant;
  if (broken == stats) return violation.way.starts_with("peak") ? "peaks" : "stats";
  if (broken == oom_report) return "free_space";
  if (broken == free_index) return "free_index";
  return broken == tiling || broken == coalesced || broken == handles ? "blocks" : "";
}

}  // namespace

Evidence evidence_of(const RunResult& run, const Violation& violation) {
  const auto end = std::ranges::upper_bound(run.sightings, violation.step, {}, &Sighting::step);
  const Sightings step(std::ranges::lower_bound(run.sightings, violation.step, {}, &Sighting::step),
                       end);
  const Sightings so_far(run.sightings.begin(), end);
  Evidence evidence;
  evidence.act = act_in(step, violation);
  for (const Sighting& seen : step) {
    if (seen.kind != Seen::stuck || violation.invariant != Invariant::terminates ||
        seen.stack.depth == 0)
      continue;
    Clue waiting{fmt::format("{} waited", seen.function.data()), seen.stack};
    waiting.what[0] = static_cast<char>(std::toupper(waiting.what[0]));
    evidence.act ? evidence.others.push_back(waiting) : (void)(evidence.act = waiting);
  }
  if (violation.invariant == Invariant::no_leak) {
    const auto reserves = [](const Sighting& seen) { return succeeded(seen, {Call::reserve}); };
    const Sighting* leak = violation.way == "imports" ? last_where(step, reserves)
                                                      : leak_in(so_far, violation.way == "growth");
    evidence.origin = clue(leak, "What leaks was acquired by {}");
    evidence.unmapped = clue(unmapping_of(leak, so_far), "It was unmapped");
  } else {
    evidence.origin = origin_of(so_far, step, violation);
  }
  for (const Sighting& seen : so_far) {
    if (seen.kind != Seen::call || !seen.call.injected) continue;
    std::erase_if(evidence.injected,
                  [&](const Clue& earlier) { return earlier.stack == seen.stack; });
    evidence.injected.push_back(clue(&seen, "{} was made to fail").value());
  }
  const Sighting* asked = first_of(step, Seen::asked);
  const Sightings own_call(step.data(), asked != nullptr ? asked : step.data() + step.size());
  evidence.last_call =
      clue(last_of(own_call, Seen::call), "Its last driver call there, {}, was made");
  evidence.last_seen = clue(last_of(own_call, Seen::host_free), "In that call it was last seen");
  if (!evidence.last_call && !evidence.last_seen)
    evidence.last_seen = clue(first_of(step, Seen::entered), "That call began");
  const auto showed_it = [&](const Sighting& seen) {
    return seen.kind == Seen::asked && seen.function.data() == function_that_shows(violation);
  };
  evidence.asked = clue(last_where(step, showed_it), "What was judged is the answer given");
  return evidence;
}

}  // namespace vmmref
