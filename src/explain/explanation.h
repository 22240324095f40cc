// All that `vmmref explain` has to say about a trace, as plain data. Its strings may come from the
// user's file.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vmmref/program.h"

namespace vmmref {

enum class Verdict { fragmentation, capacity, unknown, no_oom };

inline std::string_view name_of(Verdict verdict) {
  constexpr std::array kNames{"fragmentation", "capacity", "unknown", "no-oom"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

/// Why a request failed. docs/explain.md defines each.
enum class OomCause : std::uint8_t {
  holes,
  other_stream,
  private_pool,
  rounding,
  limit,
  other_process,
  outside_allocator,
  growth,
  too_large
};

inline std::string_view name_of(OomCause cause) {
  constexpr std::array kNames{"holes",    "other-stream",  "private-pool",      "rounding",
                              "limit",    "other-process", "outside-allocator", "growth",
                              "too-large"};
  return kNames.at(static_cast<std::size_t>(cause));
}

/// Whose allocator it was.
enum class Framework : std::uint8_t {
  none,
  torch,
  torch_hip,
  torch_xpu,
  torch_npu,
  paddle,
  xla,
  rmm,
  cupy
};

/// Where the device's bytes were, as far as that is known.
struct Books {
  struct Row {
    std::string_view what;
    Bytes bytes = 0;
  };

  Bytes reserved() const {
    return live.value_or(0) + rounding + holes + other_streams + private_pools;
  }
  /// What this process holds besides, and what others do. Both need `process`.
  Bytes outside() const;
  Bytes others() const;
  /// What is left of `whole`.
  Bytes rest() const;
  /// They add up to sum().
  std::vector<Row> rows() const;
  Bytes sum() const { return std::max(whole.value_or(0), reserved() + free.value_or(0)); }

  /// As requested.
  std::optional<Bytes> live{};
  /// Whether the next four are known. Three are free blocks: of the request's own stream and pool,
  /// of other streams, and of other pools.
  bool knows_cache = false;
  Bytes rounding = 0, holes = 0, other_streams = 0, private_pools = 0;
  std::optional<Bytes> largest_free{};
  /// Of the device. `process` is all that this process has on it.
  std::optional<Bytes> free{}, whole{}, process{};
  /// The most that the allocator was allowed to reserve.
  std::optional<Bytes> limit{};
};

/// The memory that the allocator held at one moment.
struct Layout {
  /// A live block, or a hole.
  struct Piece {
    Address address = 0;
    Bytes bytes = 0;
    /// Into Trace::blocks; unset for a hole.
    std::optional<BlockId> block{};
    /// Into Explanation::sites.
    std::uint32_t site = 0;
  };
  /// One of the driver's allocations, or a run of mapped pages.
  struct Segment {
    Address address = 0;
    Bytes bytes = 0;
    StreamId stream = 0;
    PoolId pool = 0;
    /// For PyTorch's blocks of up to 1 MiB.
    bool is_small = false;
    /// Not 0 if it can be given back page by page.
    Bytes page_bytes = 0;
    /// They cover it, in order.
    std::vector<Piece> pieces{};
  };

  /// In order of address.
  std::vector<Segment> segments{};
  /// As requested.
  Bytes live_bytes = 0;
  Bytes reserved_bytes = 0;
  Bytes largest_free_bytes = 0;
  /// False if the trace has no segments, and this is how the reference would have held its blocks.
  bool is_recorded = true;
};

struct Explanation {
  struct Oom {
    /// Into Trace::events.
    std::size_t event = 0;
    Bytes request_bytes = 0;
    Bytes live_bytes = 0;
    StreamId stream = 0;
    std::optional<Bytes> device_free_bytes{};
    /// The job went on after it.
    bool survived = false;
    int device = 0;
    /// The source line to show for it, and its Python frames, innermost first.
    std::string site{};
    std::vector<std::string> stack{};
    std::string file{};
    std::optional<int> rank{};
    /// For a message: its line in the file. It may lack either of the sizes.
    std::optional<std::uint64_t> line{};
    bool knows_request = true, knows_live = true;
    /// `event` is in another trace than the one that is explained, or in none.
    bool is_elsewhere = false;
  };
  /// Live blocks from one source line; or of one size, if there are no frames.
  struct Group {
    std::string label;
    std::uint64_t blocks = 0;
    Bytes bytes = 0;
    /// Free memory beside them that cannot go back to the driver.
    Bytes pinned_bytes = 0;
    /// If the label is a library's line: the user's line that leads to it, if there is one.
    std::string via{};
  };
  /// A group that holds more at each step of the job's loop.
  struct Growth {
    std::string label;
    std::uint64_t steps = 0;
    Bytes bytes_per_step = 0;
    Bytes bytes = 0;
    /// If the label is inside a model: the line that ran the model for the blocks that were kept.
    std::string via{};
    /// Its blocks are replaced by larger ones, as those of a KV cache are, and none is old.
    bool enlarges = false;
  };
  /// A group in two snapshots.
  struct Change {
    std::string label;
    Bytes before_bytes = 0, after_bytes = 0;
  };
  struct Advice {
    /// To paste. Of the user's file it holds only numbers, and a harmless name in a comment.
    std::string text;
    std::string why;
    /// The trace was replayed with it through the real allocator, and fitted.
    bool tested = false;
  };
  struct WhatIf {
    /// "vmmref" or "PyTorch 2.11.0".
    std::string allocator;
    /// "2 MiB pages", "expandable_segments:True".
    std::string setting;
    /// Every size that was tried from this one up serves all requests. Unset if none does.
    std::optional<Bytes> capacity_bytes{};
  };
  /// The highest values over some events.
  struct Sample {
    std::size_t first_event = 0;
    Bytes live_bytes = 0;
    /// 0 if the trace has no segments.
    Bytes reserved_bytes = 0;
  };

  std::string path;
  std::string format;
  Framework framework = Framework::none;
  /// False for a message, which has no events, layout, groups, peak or what-ifs.
  bool has_trace = true;
  std::size_t events = 0;
  int device = 0;
  std::vector<std::string> warnings{};

  Verdict verdict = Verdict::no_oom;
  /// The verdict in a sentence, and then its arithmetic and what to do next, a sentence each.
  std::string headline{};
  std::vector<std::string> reasons{};
  /// The main one first.
  std::vector<OomCause> causes{};
  /// The request that is judged: that of the OOM which ended the job, else the last, or --request.
  std::optional<Oom> request{};
  std::vector<Oom> other_ooms{};
  Books books{};
  /// At most three, the best first; and what is often advised and will not help, a sentence each.
  std::vector<Advice> advice{};
  std::vector<std::string> will_not_help{};
  /// What the process could have, if that is known.
  std::optional<Bytes> capacity_bytes{};
  Bytes peak_live_bytes = 0;
  /// What the step that failed would have gone on to hold, if an earlier step shows that.
  std::optional<Bytes> step_peak_bytes{};

  /// Which moment the layout shows: "at the OOM", "at the peak" or "at the end"; and its event.
  std::string moment{};
  std::size_t moment_event = 0;
  Layout layout{};
  /// Source lines. The first is empty, for a block that has none.
  std::vector<std::string> sites{""};
  /// The first few of each.
  std::vector<Group> pinning{};
  std::vector<Group> largest{};
  std::vector<Growth> growth{};
  /// From the first of two snapshots to the second.
  std::vector<Change> difference{};

  /// For the reference with its default settings, moving nothing.
  Bytes min_capacity_bytes = 0;
  std::vector<WhatIf> what_ifs{};
  /// Whether PyTorch ran out at the same request. Unset if that was not tried.
  std::optional<bool> recurs{};
  /// What to know about the what-ifs, a sentence each: why PyTorch's are withheld, and the like.
  std::vector<std::string> caveats{};

  /// At most about a thousand, in order.
  std::vector<Sample> timeline{};
};

}  // namespace vmmref
