// Which live blocks hold the memory, and which keep free memory from going back to the driver.
#include <algorithm>
#include <map>

#include "explain/layout.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostGroups = 6;

class Groups {
 public:
  explicit Groups(const Trace& trace) : trace_(trace) {}

  void add(BlockId id, Bytes pinned_bytes) {
    const Trace::Block& block = trace_.blocks[id];
    Explanation::Group& group = groups_[{block.site, block.site == 0 ? block.bytes : 0}];
    ++group.blocks;
    group.bytes += block.bytes;
    group.pinned_bytes += pinned_bytes;
  }

  std::vector<Explanation::Group> first_by(Bytes Explanation::Group::*figure) const {
    std::vector<Explanation::Group> list;
    for (const auto& [key, group] : groups_) {
      list.emplace_back(group).label =
          key.first != 0 ? trace_.sites.at(key.first) : rounded_size_text(key.second) + " each";
    }
    std::stable_sort(list.begin(), list.end(),
                     [&](const auto& a, const auto& b) { return a.*figure > b.*figure; });
    list.resize(std::min(list.size(), kMostGroups));
    return list;
  }

 private:
  const Trace& trace_;
  /// By source line, or else by size.
  std::map<std::pair<std::uint32_t, Bytes>, Explanation::Group> groups_;
};

/// A hole's stuck bytes are laid at the doors of the runs of live blocks on either side, in halves.
Bytes share_of(const Layout::Segment& segment, std::size_t hole) {
  if (hole >= segment.pieces.size()) return 0;
  const bool is_at_an_end = hole == 0 || hole + 1 == segment.pieces.size();
  return stuck_bytes(segment, segment.pieces[hole]) / (is_at_an_end ? 1 : 2);
}

}  // namespace

void find_holders(const Trace& trace, Explanation& explanation) {
  Groups pinning(trace);
  Groups all(trace);
  for (const Layout::Segment& segment : explanation.layout.segments) {
    const std::vector<Layout::Piece>& pieces = segment.pieces;
    for (std::size_t first = 0, end = 0; first < pieces.size(); first = end + 1) {
      for (end = first; end < pieces.size() && pieces[end].block;) ++end;
      if (end == first) continue;
      const Bytes pinned = share_of(segment, first - 1) + share_of(segment, end);
      for (std::size_t i = first; i < end; ++i) {
        const Bytes share = pinned / (end - first);
        all.add(*pieces[i].block, share);
        // A block is small if it is smaller than what its run pins.
        if (explanation.layout.is_recorded && pieces[i].bytes <= pinned)
          pinning.add(*pieces[i].block, share);
      }
    }
  }
  explanation.pinning = pinning.first_by(&Explanation::Group::pinned_bytes);
  explanation.largest = all.first_by(&Explanation::Group::bytes);
}

}  // namespace vmmref
