#include "explain/cause/holders.h"

#include <algorithm>
#include <map>

#include "explain/layout.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

class Groups {
 public:
  Groups(const Trace& trace, const Lines& lines) : trace_(trace), lines_(lines) {}

  void add(BlockId id, Bytes pinned_bytes) {
    const Trace::Block& block = trace_.blocks[id];
    const std::uint32_t site = lines_.site_of(trace_, block.stack);
    Explanation::Group& group = groups_[{site, site == 0 ? block.bytes : 0}];
    if (group.blocks++ == 0) group.label = lines_.label_of(trace_, block);
    if (site != block.site) group.via = trace_.sites[block.site];
    group.bytes += block.bytes;
    group.pinned_bytes += pinned_bytes;
  }

  std::vector<Explanation::Group> first_by(Bytes Explanation::Group::*figure) const {
    std::vector<Explanation::Group> list;
    list.reserve(groups_.size());
    for (const auto& [key, group] : groups_) list.push_back(group);
    std::ranges::stable_sort(list, std::greater{}, figure);
    list.resize(std::min(list.size(), kMostGroups));
    return list;
  }

 private:
  const Trace& trace_;
  const Lines& lines_;
  /// By source line, or else by size.
  std::map<std::pair<std::uint32_t, Bytes>, Explanation::Group> groups_;
};

std::size_t telling_moment(const Trace& trace) {
  const auto event = last_failure(trace);
  return event && !trace.failures.back().survived ? *event : trace.events.size();
}

/// A hole's stuck bytes are laid at the doors of the runs of live blocks on either side, in halves.
Bytes share_of(const Layout::Segment& segment, std::size_t hole) {
  if (hole >= segment.pieces.size()) return 0;
  const bool is_at_an_end = hole == 0 || hole + 1 == segment.pieces.size();
  return stuck_bytes(segment, segment.pieces[hole]) / (is_at_an_end ? 1 : 2);
}

}  // namespace

void Lines::consider(const Trace& trace, std::size_t event) {
  // By the user's line, and then by the library's, which is 0 for none.
  std::map<std::uint32_t, std::map<std::uint32_t, Bytes>> held;
  Bytes all_bytes = 0;
  for (const BlockId id : live_before(trace, event)) {
    const Trace::Block& block = trace.blocks[id];
    held[block.site][trace.stacks[block.stack].library_site] += block.bytes;
    all_bytes += block.bytes;
  }
  for (auto& [site, beneath] : held) {
    const Bytes own_bytes = beneath[0];
    Bytes bytes = 0;
    for (const auto& [line, line_bytes] : beneath) bytes += line_bytes;
    if (bytes >= all_bytes / 2 && beneath.size() > 2 && own_bytes <= bytes / 10)
      launchers_.insert(trace.sites[site]);
  }
}

std::uint32_t Lines::site_of(const Trace& trace, std::uint32_t stack) const {
  const Trace::Stack& each = trace.stacks[stack];
  return each.library_site != 0 && launchers_.contains(trace.sites[each.site]) ? each.library_site
                                                                               : each.site;
}

std::string Lines::label_of(const Trace& trace, const Trace::Block& block) const {
  const std::uint32_t site = site_of(trace, block.stack);
  return site != 0 ? trace.sites[site] : rounded_size_text(block.bytes) + " each";
}

std::vector<Explanation::Change> find_difference(const Trace& before, const Trace& after) {
  using Change = Explanation::Change;
  Lines lines;
  for (const Trace* trace : {&before, &after}) lines.consider(*trace, telling_moment(*trace));
  std::map<std::string, Change> changes;
  for (const auto& [trace, figure] :
       {std::pair(&before, &Change::before_bytes), {&after, &Change::after_bytes}}) {
    for (const BlockId id : live_before(*trace, telling_moment(*trace)))
      changes[lines.label_of(*trace, trace->blocks[id])].*figure += trace->blocks[id].bytes;
  }
  std::vector<Change> list;
  for (const auto& [label, change] : changes) {
    if (change.before_bytes != change.after_bytes)
      list.push_back({label, change.before_bytes, change.after_bytes});
  }
  std::ranges::stable_sort(list, std::greater{}, [](const Change& each) {
    return std::max(each.before_bytes, each.after_bytes) -
           std::min(each.before_bytes, each.after_bytes);
  });
  list.resize(std::min(list.size(), 2 * kMostGroups));
  return list;
}

void find_holders(const Trace& trace, const Lines& lines, Explanation& explanation) {
  Groups pinning(trace, lines);
  Groups all(trace, lines);
  for (Layout::Segment& segment : explanation.layout.segments) {
    std::vector<Layout::Piece>& pieces = segment.pieces;
    for (std::size_t first = 0, end = 0; first < pieces.size(); first = end + 1) {
      for (end = first; end < pieces.size() && pieces[end].block;) ++end;
      if (end == first) continue;
      const Bytes pinned = share_of(segment, first - 1) + share_of(segment, end);
      for (std::size_t i = first; i < end; ++i) {
        const Bytes share = pinned / (end - first);
        all.add(*pieces[i].block, share);
        pieces[i].site = lines.site_of(trace, trace.blocks[*pieces[i].block].stack);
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
