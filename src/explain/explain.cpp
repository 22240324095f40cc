#include "explain/explain.h"

#include <algorithm>

#include "explain/cause/advice.h"
#include "explain/cause/holders.h"
#include "explain/cause/verdict.h"
#include "explain/layout.h"
#include "explain/placement.h"
#include "explain/scan.h"
#include "trace/frames.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostSamples = 1000;

struct History {
  std::vector<Explanation::Oom> ooms;
  std::vector<Explanation::Sample> timeline;
  Bytes peak_live_bytes = 0;
  /// The peak is the state just before this event.
  std::size_t peak_event = 0;
};

History follow_events(const Trace& trace) {
  History history{.ooms = {}, .timeline = {}, .peak_live_bytes = trace.initial_bytes};
  Bytes live = trace.initial_bytes;
  Bytes reserved = 0;
  for (const Trace::Segment& segment : initial_segments(trace)) reserved += segment.bytes;
  const std::size_t stride = trace.events.size() / kMostSamples + 1;
  auto change = trace.segment_changes.begin();
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    for (; change != trace.segment_changes.end() && change->event <= i; ++change) {
      const Bytes bytes = change->segment.bytes;
      reserved = change->grows ? reserved + bytes : reserved - std::min(reserved, bytes);
    }
    const auto [kind, index] = trace.events[i];
    if (kind == Trace::Event::Kind::alloc) live += trace.blocks[index].bytes;
    if (kind == Trace::Event::Kind::free) live -= trace.blocks[index].bytes;
    if (kind == Trace::Event::Kind::failure) {
      const Trace::Failure& failure = trace.failures[index];
      history.ooms.push_back({i, failure.bytes, live, failure.stream, failure.device_free_bytes,
                              failure.survived, trace.source_device,
                              trace.sites[trace.stacks[failure.stack].site]});
    }
    if (live > history.peak_live_bytes) history.peak_event = i + 1;
    history.peak_live_bytes = std::max(history.peak_live_bytes, live);
    if (i % stride == 0) history.timeline.push_back({i});
    Explanation::Sample& sample = history.timeline.back();
    sample = {sample.first_event, std::max(sample.live_bytes, live),
              std::max(sample.reserved_bytes, reserved)};
  }
  return history;
}

void add_reference_what_ifs(const Trace& trace, const Activity& on_activity, Explanation& out) {
  Program program = to_program(trace);
  drop_caught_ooms(trace, program);
  Bytes packed_bytes = 0;
  for (const Bytes page : {kSmallestPageBytes, 20 * MiB, 128 * MiB}) {
    const std::string setting = fmt::format("{} MiB pages", page / MiB);
    on_activity("sizing the reference with " + setting);
    const Placement placement = place_all(program, page);
    std::optional<Bytes> capacity = placement.floor_bytes;
    // With several streams, a tight device makes it wait, and then it places blocks differently.
    if (!placement.has_one_stream && placement.floor_bytes < kMaxCapacityBytes / 2) {
      const Bytes ample = placement.floor_bytes + placement.floor_bytes / 16;
      capacity =
          scan_down({placement.packed_bytes, ample, page, page == kSmallestPageBytes ? 8U : 4U},
                    [&](Bytes size) {
                      on_activity(fmt::format("sizing the reference with {}: {}", setting,
                                              rounded_size_text(size)));
                      return reference_serves(program, size, page);
                    });
    }
    out.what_ifs.push_back({"vmmref", setting, capacity});
    if (page != kSmallestPageBytes) continue;
    out.min_capacity_bytes = capacity.value_or(placement.floor_bytes);
    packed_bytes = placement.packed_bytes;
  }
  out.what_ifs.push_back(
      {"vmmref", "2 MiB pages and compaction, were blocks movable", packed_bytes});
}

}  // namespace

std::vector<Explanation::Oom> list_ooms(const Trace& trace) {
  return trace.failures.empty() ? std::vector<Explanation::Oom>{} : follow_events(trace).ooms;
}

Explanation diagnose(const Trace& trace, const Question& question) {
  History history = follow_events(trace);
  Explanation out{.path = {},
                  .format = {},
                  .framework = question.framework,
                  .events = trace.source_events,
                  .device = trace.source_device,
                  .warnings = trace.warnings,
                  .other_ooms = std::move(history.ooms),
                  .peak_live_bytes = history.peak_live_bytes,
                  .sites = trace.sites,
                  .timeline = std::move(history.timeline)};
  if (!out.other_ooms.empty()) {
    out.request = out.other_ooms.back();
    out.other_ooms.pop_back();
  }
  const bool is_at_end = question.request_bytes || trace.events.empty();
  out.moment = is_at_end ? "at the end" : out.request ? "at the OOM" : "at the peak";
  out.moment_event = out.request ? out.request->event : history.peak_event;
  out.layout = layout_before(trace, out.moment_event);
  Lines lines;
  lines.consider(trace, out.moment_event);
  find_holders(trace, lines, out);
  out.growth = find_growth(trace, lines, out.request ? out.moment_event : trace.events.size());
  if (!out.request) {
    judge_headroom(out, question.capacity_bytes);
  } else {
    const std::uint32_t stack = trace.failures.back().stack;
    out.request->site = trace.sites[lines.site_of(trace, stack)];
    for (const std::uint32_t frame : trace.stacks[stack].frames)
      out.request->stack.push_back(trace.sites[frame]);
    if (question.message) {
      // The backward pass has a thread of its own, with no frames or only PyTorch's.
      const std::string& site = out.request->site;
      if ((site.empty() || owner_of_file(site.substr(0, site.rfind(':'))) == FrameOwner::torch) &&
          !question.message->site.empty() && !question.request_bytes)
        std::tie(out.request->site, out.request->stack) =
            std::tie(question.message->site, question.message->stack);
      const Books said = books_of(*question.message);
      out.books = {.whole = said.whole, .process = said.process, .limit = said.limit};
    }
    judge_request(trace, out, question.capacity_bytes, !question.request_bytes);
    out.step_peak_bytes = foresee_peak(trace, out.moment_event);
    if (out.step_peak_bytes && out.verdict != Verdict::no_oom) {
      out.reasons.push_back(with_sizes(
          "Going by an earlier step, this one would have reached {} live.", *out.step_peak_bytes));
    }
  }
  out.growth.resize(std::min(out.growth.size(), kMostGroups));
  return out;
}

Explanation explain(Trace& trace, Question question) {
  if (question.request_bytes) {
    if (!question.capacity_bytes) question.capacity_bytes = recorded_capacity(trace);
    trace.events.push_back(
        {Trace::Event::Kind::failure, static_cast<std::uint32_t>(trace.failures.size())});
    trace.failures.push_back({.bytes = *question.request_bytes, .pool = 0});
  }
  question.on_activity("following the events");
  Explanation out = diagnose(trace, question);
  advise(&trace, {}, out);
  add_reference_what_ifs(trace, question.on_activity, out);
  if (std::ranges::any_of(trace.failures, &Trace::Failure::survived))
    out.caveats.emplace_back("The what-ifs leave out each request whose OOM the job survived.");
  out.caveats.emplace_back(
      "A trace cannot show what the job would have asked for after it died, or after recording "
      "stopped.");
  return out;
}

std::optional<Bytes> recorded_capacity(const Trace& trace) {
  return trace.failures.empty() || !trace.torch_settings ? std::nullopt
                                                         : diagnose(trace, {}).capacity_bytes;
}

}  // namespace vmmref
