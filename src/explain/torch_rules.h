// The sizes by which PyTorch's caching allocator works, with its default settings.
#pragma once

#include "allocator/pages.h"

namespace vmmref::torch_rules {

inline constexpr Bytes kAlignmentBytes = 512;
/// Requests up to this size are kept apart. In other plain segments, no less is split off.
inline constexpr Bytes kSmallRequestBytes = 1 * MiB;
inline constexpr Bytes kSmallSegmentBytes = 2 * MiB;
/// The segment for requests below half its size, and the page of a large expandable segment.
inline constexpr Bytes kLargeSegmentBytes = 20 * MiB;

/// What it asks the driver for when its cache cannot serve the request.
constexpr Bytes segment_for(Bytes request_bytes, bool expandable) {
  if (request_bytes <= kSmallRequestBytes) return kSmallSegmentBytes;
  const bool whole = expandable || request_bytes < kLargeSegmentBytes / 2;
  return round_up(request_bytes, whole ? kLargeSegmentBytes : kSmallSegmentBytes);
}

}  // namespace vmmref::torch_rules
