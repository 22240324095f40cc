#include "trace/torch/torch_records.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "trace/torch/torch_settings.h"
#include "trace/torch/torch_sites.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref::torch_records {
namespace {

using Kind = Document::Kind;
using Value = Document::Value;

constexpr Address kMaxAddress = std::numeric_limits<Address>::max() - kMaxCapacityBytes;
constexpr std::uint64_t kMaxDevice = 65535;

std::optional<Action> action_named(std::string_view name) {
  static constexpr std::array<std::pair<std::string_view, Action>, 9> kActions{{
      {"alloc", Action::alloc},
      {"free_requested", Action::free_requested},
      {"free_completed", Action::free_completed},
      {"free", Action::free_completed},
      {"segment_alloc", Action::grow},
      {"segment_map", Action::grow},
      {"segment_free", Action::release},
      {"segment_unmap", Action::release},
      {"oom", Action::oom},
  }};
  for (const auto& [known, action] : kActions) {
    if (name == known) return action;
  }
  return std::nullopt;
}

/// These change nothing. torch_npu follows each of its markers with the workspace's own entries.
bool is_marker(std::string_view name) {
  return name == "snapshot" || name == "annotate" || name == "workspace_snapshot";
}

void expect(Value value, Kind kind, std::string_view what) {
  if (value.kind() == kind) return;
  throw InputError(fmt::format("{} is {}, not {}", what, describe(value.kind()), describe(kind)));
}

/// None counts as missing.
std::optional<Value> optional_field(Value record, std::string_view key, Kind kind) {
  const auto value = record.find(key);
  if (!value || value->kind() == Kind::null) return std::nullopt;
  if (value->kind() != kind) expect(*value, kind, quote(key));
  return value;
}

Value field(Value record, std::string_view key, Kind kind) {
  const auto value = optional_field(record, key, kind);
  if (!value) throw InputError(quote(key) + " is missing");
  return *value;
}

std::optional<std::uint64_t> optional_number(Value record, std::string_view key,
                                             std::uint64_t limit) {
  const auto value = optional_field(record, key, Kind::natural);
  if (!value) return std::nullopt;
  const std::uint64_t number = value->natural().value_or(0);
  if (number <= limit) return number;
  throw InputError(fmt::format("'{}' is {}, above the limit of {}", key, number, limit));
}

std::uint64_t number(Value record, std::string_view key, std::uint64_t limit) {
  const auto value = optional_number(record, key, limit);
  if (!value) throw InputError(quote(key) + " is missing");
  return *value;
}

/// PyTorch casts the pointer to a signed integer.
std::uint64_t stream_of(Value record) {
  const auto value = record.find("stream");
  if (!value || value->kind() == Kind::null) return 0;
  if (!value->bits()) expect(*value, Kind::natural, "'stream'");
  return value->bits().value_or(0);
}

Entry read_entry(Value record, Action action) {
  Entry entry{.action = action, .stream = stream_of(record)};
  if (action == Action::oom) {
    // Unlike a block, a failed request may well be larger than any device.
    entry.bytes = number(record, "size", std::numeric_limits<std::int64_t>::max());
    entry.device_free_bytes = optional_number(record, "device_free", kMaxAddress);
  } else {
    entry.address = number(record, "addr", kMaxAddress);
    entry.bytes = number(record, "size", kMaxCapacityBytes);
  }
  return entry;
}

class Reader {
 public:
  // Without sharing, reading takes less than one step for each reference. Document's own limit is
  // far looser, because it must allow for shared stack frames, which are read only once.
  explicit Reader(const Document& document)
      : root_(document.root()), steps_left_(100'000 + 16 * document.reference_count()) {}

  Snapshot run() && {
    root_.kind() == Kind::list ? read_segments(root_) : read_parts();
    snapshot_.collects_garbage = collects_garbage(root_);
    snapshot_.rules = read_rules(root_);
    snapshot_.settings = read_settings(root_, snapshot_);
    snapshot_.sites = std::move(sites_.texts);
    snapshot_.stacks = std::move(sites_.stacks);
    return std::move(snapshot_);
  }

 private:
  void read_parts() {
    if (root_.kind() != Kind::dict)
      throw InputError(fmt::format("it is {}", describe(root_.kind())));
    const auto segments = optional_field(root_, "segments", Kind::list);
    const auto histories = optional_field(root_, "device_traces", Kind::list);
    if (!segments && !histories) throw InputError("it has neither 'segments' nor 'device_traces'");
    if (segments) read_segments(*segments);
    if (histories) read_histories(*histories);
  }

  /// Pays for looking keys up in a record.
  Value open(Value record) {
    expect(record, Kind::dict, "it");
    const std::uint64_t steps = 1 + record.size();
    if (steps > steps_left_) throw InputError("shared references expand the records too far");
    steps_left_ -= steps;
    return record;
  }

  /// Calls `read(record)` for each dict in a list, and says which one an error is about.
  template <class Read>
  void for_each_record(Value list, std::string_view name, Read&& read) {
    for (std::size_t i = 0; i < list.size(); ++i) {
      try {
        read(open(list[i]));
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}[{}]: {}", name, i, error.what()));
      }
    }
  }

  void read_event(Value record, Device& device) {
    ++device.event_count;
    const std::string_view name = field(record, "action", Kind::string).text();
    const auto action = action_named(name);
    if (!action) {
      if (!is_marker(name) && device.unknown_count++ == 0)
        device.first_unknown_action = name.substr(0, KiB);
      return;
    }
    Entry& entry = device.history.emplace_back(read_entry(record, *action));
    if (*action == Action::alloc || *action == Action::oom) entry.stack = sites_.number(record);
    entry.is_expandable = name.ends_with("map");
    if (*action != Action::oom) return;
    device.oom_pools_and_times.emplace_back(pool_of(record, "pool_id"), time_of(record));
  }

  static std::optional<double> time_of(Value record) {
    const auto time = record.find("time_us");
    const std::optional<double> time_us = time ? time->real() : std::nullopt;
    return std::isfinite(time_us.value_or(0)) ? time_us : std::nullopt;
  }

  void read_histories(Value histories) {
    if (histories.size() > kMaxDevice + 1) throw InputError("'device_traces' has too many devices");
    for (std::size_t i = 0; i < histories.size(); ++i) {
      const std::string name = fmt::format("device_traces[{}]", i);
      expect(histories[i], Kind::list, name);
      if (histories[i].size() == 0) continue;
      Device& device = snapshot_.devices[static_cast<int>(i)];
      device.history.reserve(histories[i].size());
      for_each_record(histories[i], name, [&](Value record) { read_event(record, device); });
      device.end_time_us = time_of(histories[i][histories[i].size() - 1]);
    }
  }

  void read_segments(Value segments) {
    for_each_record(segments, "segments", [&](Value segment) { read_segment(segment); });
  }

  void read_segment(Value segment) {
    const Value blocks = field(segment, "blocks", Kind::list);
    const auto index = static_cast<int>(optional_number(segment, "device", kMaxDevice).value_or(0));
    LiveBlocks& live = snapshot_.devices[index].live;
    const std::uint64_t stream = stream_of(segment);
    // Old versions give a block no address, but blocks tile their segment in order.
    Address next = number(segment, "address", kMaxAddress);
    const Address start = next;
    for_each_record(blocks, "blocks", [&](Value block) {
      const Address address = optional_number(block, "address", kMaxAddress).value_or(next);
      if (address > kMaxAddress) throw InputError("it lies beyond the last address");
      const Bytes bytes = number(block, "size", kMaxCapacityBytes);
      next = address + bytes;
      if (field(block, "state", Kind::string).text() == "inactive") return;
      if (!live.try_emplace(address, LiveBlock{requested_bytes(block, bytes), stream,
                                               stack_of(block), bytes})
               .second) {
        throw InputError(fmt::format("another live block has its address, {:#x}", address));
      }
    });
    const auto expandable = segment.find("is_expandable");
    const Bytes bytes = optional_number(segment, "total_size", kMaxCapacityBytes)
                            .value_or(std::min(next - std::min(next, start), kMaxCapacityBytes));
    snapshot_.devices[index].segments.push_back(
        {start, bytes, stream, pool_of(segment, "segment_pool_id").value_or(0),
         expandable && expandable->boolean().value_or(false)});
  }

  std::optional<PoolId> pool_of(Value record, std::string_view name) {
    const auto id = record.find(name);
    if (!id || id->kind() != Kind::list || id->size() != 2) return std::nullopt;
    const std::pair key((*id)[0].bits().value_or(0), (*id)[1].bits().value_or(0));
    if (key.first == 0 && key.second == 0) return 0;
    return pools_.try_emplace(key, 1 + pools_.size() % kMaxPools).first->second;
  }

  /// Old versions keep a block's frames under `history`.
  std::uint32_t stack_of(Value block) {
    const auto history = optional_field(block, "history", Kind::list);
    return sites_.number(history && history->size() != 0 ? open((*history)[0]) : block);
  }

  Bytes requested_bytes(Value block, Bytes rounded_bytes) {
    Bytes bytes = optional_number(block, "requested_size", kMaxCapacityBytes).value_or(0);
    const auto history = optional_field(block, "history", Kind::list);
    if (bytes == 0 && history && history->size() != 0) {
      bytes = optional_number(open((*history)[0]), "real_size", kMaxCapacityBytes).value_or(0);
    }
    return bytes != 0 ? bytes : rounded_bytes;
  }

  Value root_;
  std::uint64_t steps_left_;
  Snapshot snapshot_;
  Sites sites_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint32_t> pools_;
};

}  // namespace

Snapshot read(const Document& document) {
  try {
    return Reader(document).run();
  } catch (const InputError& error) {
    throw InputError(fmt::format("not a valid PyTorch memory snapshot: {}", error.what()));
  }
}

}  // namespace vmmref::torch_records
