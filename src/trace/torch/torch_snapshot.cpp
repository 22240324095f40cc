#include "trace/torch/torch_snapshot.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "program/text_file.h"
#include "trace/torch/torch_records.h"
#include "trace/torch/torch_rewind.h"
#include "trace/torch/torch_trims.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

using torch_records::Action;
using torch_records::Device;
using torch_records::Entry;
using torch_records::Rewound;
using torch_records::Snapshot;
using EventKind = Trace::Event::Kind;

std::string device_list(const Snapshot& snapshot) {
  constexpr std::size_t kLongest = 200;
  std::string list;
  for (const auto& [index, device] : snapshot.devices) {
    if (list.size() > kLongest) return list + ", ...";
    list += fmt::format("{}{}", list.empty() ? "" : ", ", index);
  }
  return list.empty() ? "none" : list;
}

/// Turns addresses into blocks, going forward from the rewound state.
class Importer {
 public:
  Importer(const Device& device, Trace& trace)
      : device_(device), start_(torch_records::rewind(device)), trace_(trace) {}

  void run(bool collects_garbage) {
    for (const auto& [address, block] : start_.live) add_block(address, block);
    trace_.initial_blocks = trace_.blocks.size();
    trace_.initial_bytes = live_bytes_;
    trace_.source_events = device_.event_count;
    trace_.end_time_us = device_.end_time_us;

    const std::vector<bool> trims = find_trims(device_, collects_garbage);
    for (std::size_t i = 0; i < device_.history.size(); ++i) {
      if (trims[i]) trace_.events.push_back({.kind = EventKind::trim});
      follow(device_.history[i]);
    }
    finish_segments();
    note_held_sizes();
    mark_survivals(trace_);
    warn_about_extent();
    warn_about_repairs();
  }

 private:
  void follow(const Entry& entry) {
    const Action frees = start_.lacks_completions ? Action::free_requested : Action::free_completed;
    if (entry.action == Action::alloc) {
      if (free_block(entry.address)) ++missing_frees_;
      trace_.events.push_back(
          {EventKind::alloc, add_block(entry.address, {entry.bytes, entry.stream, entry.stack})});
    } else if (entry.action == frees) {
      if (!free_block(entry.address)) ++stray_frees_;
    } else if (entry.action == Action::oom) {
      trace_.events.push_back(
          {EventKind::failure, static_cast<std::uint32_t>(trace_.failures.size())});
      const auto& [pool, time_us] = device_.oom_pools_and_times.at(trace_.failures.size());
      trace_.failures.push_back({entry.bytes, streams_.number(entry.stream),
                                 entry.device_free_bytes, false, entry.stack, pool, time_us});
    } else if (entry.action == Action::grow || entry.action == Action::release) {
      trace_.segment_changes.push_back(
          {trace_.events.size(),
           entry.action == Action::grow,
           {entry.address, entry.bytes, streams_.number(entry.stream), 0, entry.is_expandable}});
      if (entry.action == Action::release) last_release_[entry.address] = trace_.blocks.size();
    }
  }

  /// Only the final segments say which pool they are in. A block is in that pool too, unless its
  /// memory was given back after it.
  void finish_segments() {
    std::map<Address, std::pair<Trace::Segment, std::size_t>> pooled;
    for (const torch_records::Segment& each : device_.segments) {
      const Trace::Segment segment{each.address, each.bytes, streams_.number(each.stream),
                                   each.pool, each.is_expandable};
      trace_.final_segments.push_back(segment);
      if (each.pool == 0) continue;
      const auto release = last_release_.find(each.address);
      pooled[each.address + each.bytes] = {segment,
                                           release == last_release_.end() ? 0 : release->second};
    }
    for (std::size_t id = 0; id < trace_.blocks.size() && !pooled.empty(); ++id) {
      Trace::Block& block = trace_.blocks[id];
      const auto found = pooled.upper_bound(block.address);
      if (found == pooled.end()) continue;
      const auto& [segment, first_block] = found->second;
      if (segment.address <= block.address && id >= first_block) block.pool = segment.pool;
    }
  }

  void note_held_sizes() {
    for (const auto& [address, id] : live_) {
      const auto last = device_.live.find(address);
      Trace::Block& block = trace_.blocks[id];
      if (last != device_.live.end() && last->second.bytes == block.bytes &&
          last->second.held_bytes > block.bytes)
        block.held_bytes = last->second.held_bytes;
    }
  }

  BlockId add_block(Address address, const torch_records::LiveBlock& block) {
    live_bytes_ += block.bytes;
    if (live_bytes_ > kMaxTraceLiveBytes) {
      throw InputError(fmt::format("the snapshot has more than {} live at once, the limit",
                                   size_text(kMaxTraceLiveBytes)));
    }
    const auto id = static_cast<BlockId>(trace_.blocks.size());
    trace_.blocks.push_back({address, block.bytes, streams_.number(block.stream),
                             trace_.stacks[block.stack].site, 0, block.stack});
    live_.emplace(address, id);
    return id;
  }

  /// False if no block is live there.
  bool free_block(Address address) {
    const auto found = live_.find(address);
    if (found == live_.end()) return false;
    live_bytes_ -= trace_.blocks[found->second].bytes;
    trace_.events.push_back({EventKind::free, found->second});
    live_.erase(found);
    return true;
  }

  template <class... Arguments>
  void warn_if(bool condition, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
    if (!condition) return;
    trace_.warnings.push_back(fmt::format(text, std::forward<Arguments>(arguments)...));
  }

  void warn_about_extent() {
    warn_if(device_.history.empty(),
            "the snapshot has no history, only its live blocks; to record one, call "
            "torch.cuda.memory._record_memory_history() early in the job");
    warn_if(!device_.history.empty() && trace_.initial_blocks != 0,
            "the history starts late, with {} live in {}; the job's peak may lie before it",
            rounded_size_text(trace_.initial_bytes), counted(trace_.initial_blocks, "block"));
    const bool lacks_segments = device_.segments.empty() && start_.vanished_blocks != 0;
    warn_if(lacks_segments,
            "the snapshot has no segments, so blocks that the history never mentions are not "
            "counted, and more may have been live");
    warn_if(!lacks_segments && start_.later_blocks + start_.vanished_blocks != 0,
            "the history and the segments disagree, as if recording stopped before the snapshot: "
            "left out {} allocated later, kept {} freed later; the starting state may be inexact",
            counted(start_.later_blocks, "block"), counted(start_.vanished_blocks, "block"));
  }

  void warn_about_repairs() {
    warn_if(start_.lacks_completions,
            "the history has no free_completed events, so blocks are freed at free_requested");
    warn_if(missing_frees_ != 0,
            "{} took an address that was still in use; the earlier block is freed just before",
            counted(missing_frees_, "allocation"));
    warn_if(stray_frees_ != 0, "ignored {} of an address that was already free",
            counted(stray_frees_, "free"));
    warn_if(device_.unknown_count != 0, "ignored {} with an unknown action, the first being {}",
            counted(device_.unknown_count, "event"), quote(device_.first_unknown_action));
    warn_if(streams_.folded(), "{} streams besides the default one were folded into {}",
            streams_.count(), kMaxStreams - 1);
  }

  const Device& device_;
  const Rewound start_;
  Trace& trace_;
  StreamNumbers streams_;
  std::map<Address, BlockId> live_;
  /// By a segment's address, how many blocks there had been when it was last given back.
  std::map<Address, std::size_t> last_release_;
  Bytes live_bytes_ = 0;
  std::size_t missing_frees_ = 0;
  std::size_t stray_frees_ = 0;
};

}  // namespace

std::vector<Trace> import_torch_snapshot(const Document& document, std::optional<int> device) {
  // Each trace has a copy of the stacks.
  constexpr std::size_t kMostOthers = 64;
  const Snapshot snapshot = torch_records::read(document);
  if (device && !snapshot.devices.contains(*device)) {
    throw InputError(fmt::format("the snapshot has nothing on device {}; its devices are: {}",
                                 *device, device_list(snapshot)));
  }
  if (snapshot.devices.empty())
    return {{.warnings = {"the snapshot has no segments and no events"}}};

  const auto busiest = std::ranges::max_element(snapshot.devices, {}, [](const auto& entry) {
    const Device& each = entry.second;
    return std::tuple(!each.oom_pools_and_times.empty(), each.history.size(), each.live.size());
  });
  std::vector<Trace> traces;
  for (const auto& [index, each] : snapshot.devices) {
    const bool has_oom = !each.oom_pools_and_times.empty() && traces.size() < kMostOthers;
    if (device ? index != *device : index != busiest->first && !has_oom) continue;
    traces.push_back({.source_device = index,
                      .sites = snapshot.sites,
                      .stacks = snapshot.stacks,
                      .torch_settings = snapshot.settings,
                      .torch_rules = snapshot.rules});
    Importer(each, traces.back()).run(snapshot.collects_garbage);
  }
  put_fatal_first(traces);
  if (!device && snapshot.devices.size() > 1) {
    traces[0].warnings.insert(traces[0].warnings.begin(),
                              fmt::format("the snapshot has devices {}; using device {}",
                                          device_list(snapshot), traces[0].source_device));
  }
  return traces;
}

}  // namespace vmmref
