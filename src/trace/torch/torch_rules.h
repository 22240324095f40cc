// The sizes by which PyTorch's caching allocator works.
#pragma once

#include <array>
#include <optional>

#include "allocator/pages.h"

namespace vmmref {

struct TorchRules {
  static constexpr Bytes kAlignmentBytes = 512;
  /// Requests up to this size are kept apart. In other plain segments, no less is split off.
  static constexpr Bytes kSmallRequestBytes = 1 * MiB;
  static constexpr Bytes kSmallSegmentBytes = 2 * MiB;
  /// Requests below this size share a large segment.
  static constexpr Bytes kSharingRequestBytes = 10 * MiB;

  /// The size of the block that a request needs.
  Bytes rounded(Bytes request_bytes) const;
  /// The smallest request that needs a block of this size.
  Bytes least_rounded_to(Bytes block_bytes) const;
  /// What it asks the driver for when its cache cannot serve a block.
  Bytes segment_for(Bytes block_bytes, bool expandable) const;

  /// Also the page of a large expandable segment.
  Bytes large_segment_bytes = 20 * MiB;
  /// A free block is not split for a request of this size or more.
  Bytes max_split_bytes = ~Bytes{0};
  /// roundup_power2_divisions, for sizes from 1 MiB, 2 MiB, 4 MiB and so on.
  std::array<std::uint64_t, 16> divisions{};
  /// per_process_memory_fraction, if it is under 1.
  std::optional<double> memory_fraction{};

 private:
  /// What sizes near this one are rounded to a multiple of.
  Bytes step_at(Bytes bytes) const;
};

}  // namespace vmmref
