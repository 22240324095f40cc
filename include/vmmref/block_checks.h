// The invariants of any allocator's block list, for its own unit tests. vmmref's monitors call
// these very functions. Header only, C++17, and no driver. block_matchers.h has them as matchers.
#pragma once

#include <sstream>
#include <string_view>

#include "vmmref/block_list.h"

namespace vmmref::block_list {

struct Flaw {
  /// As in docs/invariants.md.
  const char* invariant;
  /// One word for the way in which it is broken. It is part of a finding's id, so it never changes.
  const char* cause;
  std::string message;
};

/// The first flaw, or none. Each check but check_tiling takes for granted that the blocks tile.
using Verdict = std::optional<Flaw>;

inline std::ostream& operator<<(std::ostream& out, const Range& range) {
  return out << range.bytes << " bytes at 0x" << std::hex << range.address << std::dec;
}

inline std::ostream& operator<<(std::ostream& out, const Block& block) {
  const char* state = block.is_free() ? "free" : block.state == State::live ? "live" : "held";
  return out << "the " << state << " block of " << Range{block.address, block.bytes};
}

inline std::ostream& operator<<(std::ostream& out, const Flaw& flaw) {
  return out << flaw.invariant << ": " << flaw.message;
}

namespace detail {

template <class... Parts>
Flaw flaw(const char* invariant, const char* cause, const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return {invariant, cause, text.str()};
}

/// Whether two neighbours would have to be one, were both free and of one group.
inline bool are_joined(const Layout& layout, const Block& low, const Block& high) {
  return low.end() == high.address &&
         (!layout.segments ||
          find_at(*layout.segments, low.address) == find_at(*layout.segments, high.address));
}

inline Verdict check_sequence(const std::vector<Block>& blocks) {
  const Block* last = nullptr;
  for (const Block& block : blocks) {
    if (block.end() <= block.address) return flaw("tiling", "size", block, " has no valid size");
    if (last != nullptr && block.end() <= last->address)
      return flaw("tiling", "order", block, " is listed after ", *last);
    if (last != nullptr && block.address < last->end())
      return flaw("tiling", "overlap", block, " overlaps ", *last);
    last = &block;
  }
  return {};
}

/// The free space out of which a live block was cut, going by what is left of it.
inline std::uint64_t hole_bytes(const Layout& layout, const Block& taken, std::uint64_t group) {
  const auto is_rest = [&](const Block& next) { return next.is_free() && next.group == group; };
  const Block* below = &taken != &layout.blocks.front() ? &taken - 1 : nullptr;
  const Block* above = &taken != &layout.blocks.back() ? &taken + 1 : nullptr;
  std::uint64_t bytes = taken.bytes;
  if (below != nullptr && is_rest(*below) && are_joined(layout, *below, taken))
    bytes += below->bytes;
  if (above != nullptr && is_rest(*above) && are_joined(layout, taken, *above))
    bytes += above->bytes;
  return bytes;
}

inline bool covers(const std::vector<Block>& blocks, const Block& range) {
  std::uint64_t at = range.address;
  for (auto it = first_reaching(blocks, at); it != blocks.end() && it->address <= at; ++it) {
    at = it->end();
    if (at >= range.end()) return true;
  }
  return false;
}

}  // namespace detail

/// `tiling`: the blocks are in order, and cover each segment exactly and nothing else.
[[nodiscard]] inline Verdict check_tiling(const Layout& layout) {
  const std::vector<Block>& blocks = layout.blocks;
  if (Verdict broken = detail::check_sequence(blocks)) return broken;
  std::vector<Range> whole;
  if (!layout.segments && !blocks.empty())
    whole.push_back({blocks.front().address, blocks.back().end() - blocks.front().address});
  auto block = blocks.begin();
  for (const Range& segment : layout.segments ? *layout.segments : whole) {
    if (block != blocks.end() && block->address < segment.address) break;
    std::uint64_t at = segment.address;
    for (; at < segment.end() && block != blocks.end() && block->address == at; ++block)
      at = block->end();
    if (at > segment.end()) {
      return detail::flaw("tiling", "outside", block[-1], " runs past the end of its segment of ",
                          segment);
    }
    if (at == segment.end()) continue;
    const auto next =
        block != blocks.end() ? std::min(block->address, segment.end()) : segment.end();
    return detail::flaw("tiling", "gap", "no block has the ", Range{at, next - at},
                        ", in the segment of ", segment);
  }
  if (block == blocks.end()) return {};
  return detail::flaw("tiling", "outside", *block, " starts in no segment");
}

/// `coalesced`: no two free blocks of one segment and one group touch.
[[nodiscard]] inline Verdict check_coalesced(const Layout& layout) {
  for (std::size_t i = 1; i < layout.blocks.size(); ++i) {
    const Block& low = layout.blocks[i - 1];
    const Block& high = layout.blocks[i];
    if (low.is_free() && high.is_free() && low.group == high.group &&
        detail::are_joined(layout, low, high))
      return detail::flaw("coalesced", "", low, " and ", high, " should be one");
  }
  return {};
}

/// `free-index`: the index has each free block once, with its size, and nothing else. A layout
/// whose index is unset has an empty one.
[[nodiscard]] inline Verdict check_free_index(const Layout& layout) {
  const auto flaw = [](const char* cause, const auto&... parts) {
    return detail::flaw("free-index", cause, parts...);
  };
  const std::vector<Range> none;
  std::vector<bool> is_listed(layout.blocks.size());
  for (const Range& entry : layout.index ? *layout.index : none) {
    const Block* block = find_at(layout.blocks, entry.address);
    if (block == nullptr) return flaw("stale", "the index lists ", entry, ", where no block is");
    if (!block->is_free() || block->address != entry.address)
      return flaw("stale", "the index lists ", entry, ", which is in ", *block);
    if (block->bytes != entry.bytes)
      return flaw("size", "the index lists ", entry.bytes, " bytes for ", *block);
    const auto place = static_cast<std::size_t>(block - layout.blocks.data());
    if (is_listed[place]) return flaw("duplicate", "the index lists ", *block, " twice");
    is_listed[place] = true;
  }
  for (std::size_t i = 0; i < layout.blocks.size(); ++i) {
    if (layout.blocks[i].is_free() && !is_listed[i])
      return flaw("missing", "the index lacks ", layout.blocks[i]);
  }
  return {};
}

/// `handles`: each of the application's allocations lies in a live block of its own. No other block
/// is live, but for at most `unaccounted`, such as those that requests for 0 bytes were given.
[[nodiscard]] inline Verdict check_live_blocks(const Layout& layout,
                                               const std::vector<Range>& allocations,
                                               std::size_t unaccounted = 0) {
  const auto flaw = [](const char* cause, const auto&... parts) {
    return detail::flaw("handles", cause, parts...);
  };
  std::vector<bool> is_owned(layout.blocks.size());
  for (const Range& owned : allocations) {
    const Block* block = find_at(layout.blocks, owned.address);
    if (block == nullptr) return flaw("lost", "the application's ", owned, " are in no block");
    if (block->state != State::live)
      return flaw("lost", "the application's ", owned, " are in ", *block);
    if (owned.bytes > block->end() - owned.address)
      return flaw("short", "the application's ", owned, " do not fit in ", *block);
    const auto place = static_cast<std::size_t>(block - layout.blocks.data());
    if (is_owned[place]) return flaw("shared", "two allocations are in ", *block);
    is_owned[place] = true;
  }
  for (std::size_t i = 0; i < layout.blocks.size(); ++i) {
    if (layout.blocks[i].state == State::live && !is_owned[i] && unaccounted-- == 0)
      return flaw("unowned", "no allocation is in ", layout.blocks[i]);
  }
  return {};
}

inline std::uint64_t bytes_in(const Layout& layout, State state) {
  std::uint64_t bytes = 0;
  for (const Block& block : layout.blocks) bytes += block.state == state ? block.bytes : 0;
  return bytes;
}

/// `stats`: allocated bytes are the sum of the live blocks. Held ones may be counted too.
[[nodiscard]] inline Verdict check_allocated(const Layout& layout, std::uint64_t allocated_bytes) {
  const std::uint64_t live = bytes_in(layout, State::live);
  if (live <= allocated_bytes && allocated_bytes <= live + bytes_in(layout, State::held)) return {};
  return detail::flaw("stats", "sum", "allocated is given as ", allocated_bytes,
                      " bytes, but the live blocks have ", live);
}

/// `best-fit`: the request that was given `address` passed over no smaller free block of its group
/// that would have done, and took no new memory while there was one. Ties may go either way.
/// `needed_bytes` is the request as the allocator rounds it; by default, the size of its block.
[[nodiscard]] inline Verdict check_best_fit(const Layout& before, const Layout& after,
                                            std::uint64_t address,
                                            std::uint64_t needed_bytes = ~std::uint64_t{0}) {
  const Block* taken = find_at(after.blocks, address);
  if (taken == nullptr || taken->state != State::live)
    return detail::flaw("handles", "lost", "the request's address is in no live block");
  const Block* source = find_at(before.blocks, taken->address);
  const bool was_free = source != nullptr && source->is_free();
  const std::uint64_t group = was_free ? source->group : taken->group;
  const bool grew = !detail::covers(before.blocks, *taken);
  // The call may also have merged, moved or released blocks. So the hole counts as the smaller of
  // what the two lists show, and a rival only if it is in both.
  std::uint64_t hole = detail::hole_bytes(after, *taken, group);
  if (was_free && taken->end() <= source->end()) hole = std::min(hole, source->bytes);
  for (const Block& rival : before.blocks) {
    if (!rival.is_free() || rival.group != group) continue;
    if (rival.bytes < std::min(needed_bytes, taken->bytes) || (!grew && rival.bytes >= hole))
      continue;
    const Block* still = find_at(after.blocks, rival.address);
    if (still == nullptr || !still->is_free() || still->address != rival.address ||
        still->bytes != rival.bytes)
      continue;
    if (grew) return detail::flaw("best-fit", "grew", *taken, " is new, though ", rival, " fits");
    const bool is_of_the_hole =
        detail::are_joined(after, *still, *taken) || detail::are_joined(after, *taken, *still);
    if (is_of_the_hole) continue;
    return detail::flaw("best-fit", "larger", *taken, " was cut from ", hole,
                        " free bytes, though ", rival, " fits");
  }
  return {};
}

/// Follows a figure, to judge the peak that an allocator gives for it.
class HighWaterMark {
 public:
  void see(std::uint64_t bytes) { see_between(bytes, bytes); }
  /// For a figure that is known only so far.
  void see_between(std::uint64_t least_bytes, std::uint64_t most_bytes) {
    least_bytes_ = std::max(least_bytes_, least_bytes);
    most_bytes_ = std::max(most_bytes_, most_bytes);
  }
  /// A peak restarts at the present value, so let it see that next.
  void reset() { *this = {}; }

  /// `stats`: the peak is the highest value since the last reset.
  [[nodiscard]] Verdict check(std::string_view figure, std::uint64_t peak_bytes) const {
    const std::uint64_t nearest = std::min(std::max(peak_bytes, least_bytes_), most_bytes_);
    if (peak_bytes == nearest) return {};
    const char* bound = least_bytes_ == most_bytes_ ? ""
                        : peak_bytes < nearest      ? "at least "
                                                    : "at most ";
    return detail::flaw("stats", "peak", "the peak of ", figure, " bytes is given as ", peak_bytes,
                        ", but the highest value has been ", bound, nearest);
  }

 private:
  std::uint64_t least_bytes_ = 0;
  std::uint64_t most_bytes_ = 0;
};

}  // namespace vmmref::block_list
