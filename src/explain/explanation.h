// All that `vmmref explain` has to say about a trace, as plain data. Its strings may come from the
// user's file.
#pragma once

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
  };
  /// Live blocks from one source line; or of one size, if there are no frames.
  struct Group {
    std::string label;
    std::uint64_t blocks = 0;
    Bytes bytes = 0;
    /// Free memory beside them that cannot go back to the driver.
    Bytes pinned_bytes = 0;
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
  std::size_t events = 0;
  int device = 0;
  std::vector<std::string> warnings{};

  Verdict verdict = Verdict::no_oom;
  /// The verdict in a sentence, and then its arithmetic and what to do next, a sentence each.
  std::string headline{};
  std::vector<std::string> reasons{};
  /// The request that is judged: the last OOM's, or that of --request.
  std::optional<Oom> request{};
  std::vector<Oom> other_ooms{};
  /// What the process could have, if that is known.
  std::optional<Bytes> capacity_bytes{};
  Bytes peak_live_bytes = 0;

  /// Which moment the layout shows: "at the OOM", "at the peak" or "at the end"; and its event.
  std::string moment{};
  std::size_t moment_event = 0;
  Layout layout{};
  /// Source lines. The first is empty, for a block that has none.
  std::vector<std::string> sites{""};
  /// The first few of each.
  std::vector<Group> pinning{};
  std::vector<Group> largest{};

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
