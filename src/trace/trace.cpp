#include "trace/trace.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "driver/mock/range_map.h"

namespace vmmref {
namespace {

using EventKind = Trace::Event::Kind;

/// Pinned blocks leave gaps, so a replay that is not about capacity gets plenty of it.
std::optional<Bytes> ample_capacity(Bytes peak_bytes) {
  constexpr Bytes kDefaultBytes = 80 * GiB;
  const Bytes wanted_bytes = 2 * std::min(peak_bytes, kMaxCapacityBytes / 2);
  if (wanted_bytes <= kDefaultBytes) return std::nullopt;
  return (wanted_bytes + GiB - 1) / GiB * GiB;
}

op::Alloc alloc_op(const Trace& trace, BlockId id) {
  return {.block = id, .bytes = trace.blocks[id].bytes, .stream = trace.blocks[id].stream};
}

Op to_op(const Trace& trace, Trace::Event event) {
  if (event.kind == EventKind::alloc) return alloc_op(trace, event.index);
  if (event.kind == EventKind::free) return op::Free{.block = event.index};
  if (event.kind == EventKind::trim) return op::Maintain{.action = op::Maintain::Action::trim};
  const Trace::Failure& failure = trace.failures[event.index];
  return op::Probe{.bytes = failure.bytes, .stream = failure.stream};
}

/// Undoes the changes that came just before this event, and all later ones.
std::vector<Trace::Segment> segments_without(const Trace& trace, std::size_t first_event) {
  // Equal neighbours join, so a segment that must stay apart keeps its address in the value.
  mock::RangeMap<Trace::Segment> held;
  const auto add = [&](const Trace::Segment& segment) {
    Trace::Segment value = segment;
    if (segment.is_expandable) value.address = value.bytes = 0;
    held.assign(segment.address, segment.address + segment.bytes, value);
  };
  for (const Trace::Segment& segment : trace.final_segments) add(segment);
  auto change = trace.segment_changes.rbegin();
  for (; change != trace.segment_changes.rend() && change->event >= first_event; ++change) {
    const Trace::Segment& segment = change->segment;
    change->grows ? held.erase(segment.address, segment.address + segment.bytes) : add(segment);
  }
  std::vector<Trace::Segment> segments;
  held.for_each(0, ~Address{0}, [&](Address begin, Address end, const Trace::Segment& value) {
    segments.push_back({begin, end - begin, value.stream, value.pool, value.is_expandable});
  });
  return segments;
}

}  // namespace

StreamId StreamNumbers::number(std::uint64_t handle) {
  if (handle == 0) return 0;
  const auto next = static_cast<StreamId>(1 + numbers_.size() % (kMaxStreams - 1));
  return numbers_.try_emplace(handle, next).first->second;
}

void mark_survivals(Trace& trace) {
  // A handler may make a few small tensors, as to tell the other ranks.
  constexpr std::size_t kFewRequests = 3;
  std::size_t requests = 0;
  bool went_on = false;
  for (auto event = trace.events.rbegin(); event != trace.events.rend(); ++event) {
    if (event->kind == EventKind::alloc)
      went_on |= ++requests > kFewRequests || trace.blocks[event->index].bytes >= MiB;
    if (event->kind == EventKind::failure)
      trace.failures[event->index].survived = std::exchange(went_on, true);
  }
}

void put_fatal_first(std::vector<Trace>& devices) {
  const auto rank = [](const Trace& trace) {
    const Trace::Failure last =
        trace.failures.empty() ? Trace::Failure{.survived = true} : trace.failures.back();
    return std::tuple(!last.survived, !trace.failures.empty(), last.time_us, trace.events.size(),
                      trace.initial_blocks);
  };
  std::ranges::stable_sort(devices, std::greater{}, rank);
  for (std::size_t i = 1; i < devices.size() && !devices[i].failures.empty(); ++i) {
    Trace::Failure& last = devices[i].failures.back();
    last.survived |= last.time_us && last.time_us < devices[0].failures.back().time_us;
  }
}

std::optional<std::size_t> last_failure(const Trace& trace) {
  for (std::size_t event = trace.events.size(); event-- != 0;) {
    if (trace.events[event].kind == EventKind::failure) return event;
  }
  return std::nullopt;
}

void drop_caught_ooms(const Trace& trace, Program& program, bool keeps_last) {
  const std::span ops = std::span(program.ops).last(trace.events.size());
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const auto [kind, index] = trace.events[i];
    if (kind == EventKind::failure && trace.failures[index].survived &&
        !(keeps_last && index + 1 == trace.failures.size()))
      ops[i] = op::Maintain{op::Maintain::Action::trim};
  }
}

Bytes peak_requested_bytes(const Trace& trace) {
  Bytes live_bytes = trace.initial_bytes;
  Bytes peak_bytes = live_bytes;
  for (const Trace::Event& event : trace.events) {
    if (event.kind == EventKind::alloc) live_bytes += trace.blocks[event.index].bytes;
    if (event.kind == EventKind::free) live_bytes -= trace.blocks[event.index].bytes;
    peak_bytes = std::max(peak_bytes, live_bytes);
  }
  return peak_bytes;
}

std::vector<Trace::Segment> initial_segments(const Trace& trace) {
  return segments_without(trace, 0);
}

std::vector<Trace::Segment> segments_before(const Trace& trace, std::size_t event) {
  return segments_without(trace, event + 1);
}

Program to_program(const Trace& trace) {
  Program program;
  program.capacity_bytes = ample_capacity(peak_requested_bytes(trace));
  program.ops.reserve(trace.initial_blocks + trace.events.size());
  for (BlockId id = 0; id < trace.initial_blocks; ++id) {
    program.ops.emplace_back(alloc_op(trace, id));
  }
  for (const Trace::Event& event : trace.events) program.ops.push_back(to_op(trace, event));
  return program;
}

}  // namespace vmmref
