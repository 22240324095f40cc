#include "oracle/monitors/listed/listed.h"

namespace vmmref {

std::vector<block_list::Range> SegmentFinder::find(const std::vector<block_list::Block>& blocks,
                                                   int device) {
  std::vector<block_list::Range> segments;
  for (auto block = blocks.begin(); block != blocks.end();) {
    const block_list::Block& first = *block;
    std::optional<AddressRange> range = mock_.range_at(first.address);
    // The process does not have these addresses, so the block is in no segment.
    if (!range) break;
    for (++block; block != blocks.end(); ++block) {
      const Address end = block[-1].end();
      // A subject may have merged across two ranges that happen to touch.
      if (end > range->end) range = mock_.range_at(end - 1);
      if (!range || block->address >= range->end || !continues(end, block->address, device)) break;
    }
    const Address begin = first.address - lost_beside(first, false);
    segments.push_back({begin, block[-1].end() + lost_beside(block[-1], true) - begin});
  }
  return segments;
}

bool SegmentFinder::continues(Address end, Address next, int device) const {
  if (next <= end) return true;
  // After a fault, whole pages may be waiting to be given back.
  if (mock_.faults_fired() != 0 && (end | next) % MockDriver::kGranularityBytes == 0) return false;
  return mock_.is_accessible(device, end, next - end);
}

/// What lies between a segment's outermost block and the edge of its mapping. That is not lost if
/// the subject never lists such space, as a stack need not; nor if it is too little for another
/// such block, as the slack of an alignment or of a slab is.
Bytes SegmentFinder::lost_beside(const block_list::Block& block, bool above) {
  const std::optional<Located> found = mock_.locate(above ? block.end() - 1 : block.address);
  if (!found) return 0;
  const Mapping& mapping = found->mapping;
  const Address edge = above ? mapping.address + mapping.bytes : mapping.address;
  const Bytes bytes = above ? edge - block.end() : block.address - edge;
  bool& lists_edge = lists_edge_.at(above ? 1 : 0);
  lists_edge |= bytes == 0 && block.is_free();
  return lists_edge && bytes >= block.bytes ? bytes : 0;
}

}  // namespace vmmref
