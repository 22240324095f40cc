// A PyTorch snapshot as typed records, with the differences between versions removed. Nothing is
// inferred yet, and the records need not agree with each other.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/document/document.h"
#include "trace/trace.h"

namespace vmmref::torch_records {

enum class Action : std::uint8_t {
  alloc,
  free_requested,
  free_completed,
  /// segment_alloc or segment_map.
  grow,
  /// segment_free or segment_unmap.
  release,
  oom,
};

struct Entry {
  Action action = Action::alloc;
  /// 0 for an OOM.
  Address address = 0;
  Bytes bytes = 0;
  std::uint64_t stream = 0;
  /// Only for an OOM.
  std::optional<Bytes> device_free_bytes{};
  /// Into Snapshot::stacks.
  std::uint32_t stack = 0;
  /// For segment_map and segment_unmap.
  bool is_expandable = false;
};

struct Segment {
  Address address = 0;
  Bytes bytes = 0;
  std::uint64_t stream = 0;
  /// Private pools are numbered from 1 as they appear.
  std::uint32_t pool = 0;
  bool is_expandable = false;
};

struct LiveBlock {
  /// As requested if the snapshot says, else as rounded.
  Bytes bytes = 0;
  std::uint64_t stream = 0;
  std::uint32_t stack = 0;
  /// As the allocator holds it, or 0 if that is not known.
  Bytes held_bytes = 0;
};
using LiveBlocks = std::map<Address, LiveBlock>;

struct Device {
  /// Oldest first, without `snapshot` markers and unknown actions.
  std::vector<Entry> history{};
  /// With them.
  std::size_t event_count = 0;
  std::size_t unknown_count = 0;
  std::string first_unknown_action{};
  /// For each OOM, in order. Only recent versions record these.
  std::vector<std::pair<std::optional<PoolId>, std::optional<double>>> oom_pools_and_times{};
  std::optional<double> end_time_us{};
  /// When the snapshot was taken.
  LiveBlocks live{};
  std::vector<Segment> segments{};
};

struct Snapshot {
  /// Those with a segment or an event.
  std::map<int, Device> devices{};
  /// garbage_collection_threshold was set: the allocator released segments of its own accord.
  bool collects_garbage = false;
  /// As Trace::torch_settings.
  std::string settings{};
  TorchRules rules{};
  std::vector<std::string> sites{};
  std::vector<Trace::Stack> stacks{};
};

/// Throws InputError, which names the record at fault. No address plus its size overflows.
Snapshot read(const Document& document);

}  // namespace vmmref::torch_records
