#include "trace/torch/torch_rules.h"

#include <bit>

namespace vmmref {

Bytes TorchRules::step_at(Bytes bytes) const {
  const auto row = static_cast<std::size_t>(std::bit_width(std::max(bytes, MiB) / MiB) - 1);
  const std::uint64_t parts = std::bit_floor(divisions.at(std::min(row, divisions.size() - 1)));
  return parts <= 1 ? kAlignmentBytes : std::max(std::bit_floor(bytes) / parts, kAlignmentBytes);
}

Bytes TorchRules::rounded(Bytes request_bytes) const {
  return round_up(request_bytes, step_at(request_bytes));
}

Bytes TorchRules::least_rounded_to(Bytes block_bytes) const {
  const Bytes step = block_bytes == 0 ? kAlignmentBytes : step_at(block_bytes - 1);
  return step == kAlignmentBytes || block_bytes % step != 0 ? block_bytes : block_bytes - step + 1;
}

Bytes TorchRules::segment_for(Bytes block_bytes, bool expandable) const {
  if (block_bytes <= kSmallRequestBytes) return kSmallSegmentBytes;
  const bool whole = expandable || block_bytes < kSharingRequestBytes;
  return round_up(block_bytes, whole ? large_segment_bytes : kSmallSegmentBytes);
}

}  // namespace vmmref
