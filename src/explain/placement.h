// What the reference needs for a trace's program: requests, frees and trims on one device.
#pragma once

#include <utility>
#include <vector>

#include "allocator/pages.h"
#include "vmmref/program.h"

namespace vmmref {

inline constexpr Bytes kSmallestPageBytes = MockDriver::kGranularityBytes;

struct Placement {
  /// The most pages that live blocks touch at once, in bytes. With one stream, placement does not
  /// depend on the device, so this is exactly the smallest that will do.
  Bytes floor_bytes = 0;
  /// The same if blocks could slide together.
  Bytes packed_bytes = 0;
  bool has_one_stream = true;
  /// At the end, in order of offset.
  std::vector<std::pair<BlockId, Span>> live;
};

/// Places every request, probes included, as the reference would if all were on one stream.
Placement place_all(const Program& program, Bytes page_bytes);

/// Whether the reference, moving nothing, serves every request. It answers as a checked run does.
bool reference_serves(const Program& program, Bytes capacity_bytes, Bytes page_bytes);

}  // namespace vmmref
