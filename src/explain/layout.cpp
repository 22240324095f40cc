#include "explain/layout.h"

#include <algorithm>

#include "explain/placement.h"
#include "explain/torch_rules.h"

namespace vmmref {
namespace {

void add_hole_up_to(Layout::Segment& segment, Address end) {
  const Address begin = segment.pieces.empty()
                            ? segment.address
                            : segment.pieces.back().address + segment.pieces.back().bytes;
  if (begin < end) segment.pieces.push_back({begin, end - begin});
}

/// A trace has requested sizes. A remainder too small to split off belongs to the block before it.
void absorb_remainders(Layout::Segment& segment) {
  std::vector<Layout::Piece> pieces;
  for (const Layout::Piece& piece : segment.pieces) {
    if (piece.block || pieces.empty() || piece.bytes > torch_rules::kSmallRequestBytes) {
      pieces.push_back(piece);
    } else {
      pieces.back().bytes += piece.bytes;
    }
  }
  segment.pieces = std::move(pieces);
}

void classify(const Trace& trace, Layout::Segment& segment, bool is_expandable) {
  using namespace torch_rules;
  segment.is_small =
      is_expandable ? segment.bytes % kLargeSegmentBytes != 0 : segment.bytes == kSmallSegmentBytes;
  for (const Layout::Piece& piece : segment.pieces) {
    if (piece.block) segment.is_small = trace.blocks[*piece.block].bytes <= kSmallRequestBytes;
  }
  if (is_expandable)
    segment.page_bytes = segment.is_small ? kSmallSegmentBytes : kLargeSegmentBytes;
  if (!is_expandable && !segment.is_small) absorb_remainders(segment);
}

void add_up(const Trace& trace, Layout& layout) {
  for (Layout::Segment& segment : layout.segments) {
    layout.reserved_bytes += segment.bytes;
    for (Layout::Piece& piece : segment.pieces) {
      if (piece.block) {
        layout.live_bytes += trace.blocks[*piece.block].bytes;
        piece.site = trace.blocks[*piece.block].site;
      } else {
        layout.largest_free_bytes = std::max(layout.largest_free_bytes, piece.bytes);
      }
    }
  }
}

Layout reference_layout(const Trace& trace, std::size_t event) {
  Program program = to_program(trace);
  program.ops.resize(trace.initial_blocks + event, op::Heal{});
  std::erase_if(program.ops, [](const Op& op) { return std::holds_alternative<op::Probe>(op); });
  Layout::Segment arena{.page_bytes = kSmallestPageBytes};
  for (const auto& [block, span] : place_all(program, kSmallestPageBytes).live) {
    add_hole_up_to(arena, span.begin);
    arena.pieces.push_back({span.begin, span.size(), block});
    arena.bytes = round_up(span.end, kSmallestPageBytes);
  }
  add_hole_up_to(arena, arena.bytes);
  Layout layout{.is_recorded = false};
  if (arena.bytes != 0) layout.segments.push_back(std::move(arena));
  add_up(trace, layout);
  return layout;
}

}  // namespace

std::vector<BlockId> live_before(const Trace& trace, std::size_t event) {
  std::vector<bool> is_live(trace.blocks.size());
  std::fill_n(is_live.begin(), trace.initial_blocks, true);
  for (const auto& [kind, index] : std::span(trace.events).first(event)) {
    if (kind == Trace::Event::Kind::alloc) is_live[index] = true;
    if (kind == Trace::Event::Kind::free) is_live[index] = false;
  }
  std::vector<BlockId> live;
  for (BlockId id = 0; id < is_live.size(); ++id) {
    if (is_live[id] && trace.blocks[id].bytes != 0) live.push_back(id);
  }
  return live;
}

std::optional<Layout> recorded_layout(const Trace& trace,
                                      const std::vector<Trace::Segment>& segments,
                                      std::vector<BlockId> live) {
  if (!trace.torch_settings) return std::nullopt;
  const auto address = [&](BlockId id) { return trace.blocks[id].address; };
  std::sort(live.begin(), live.end(),
            [&](BlockId a, BlockId b) { return address(a) < address(b); });
  Layout layout;
  auto next = live.begin();
  for (const Trace::Segment& each : segments) {
    Layout::Segment segment{each.address, each.bytes, each.stream, each.pool};
    const Address end = each.address + each.bytes;
    for (; next != live.end() && address(*next) < end; ++next) {
      const Trace::Block& block = trace.blocks[*next];
      const Address wall = std::min(end, next + 1 == live.end() ? end : address(next[1]));
      if (block.address < each.address || block.address + block.bytes > wall) return std::nullopt;
      add_hole_up_to(segment, block.address);
      const Bytes rounded = round_up(block.bytes, torch_rules::kAlignmentBytes);
      segment.pieces.push_back({block.address, std::min(rounded, wall - block.address), *next});
    }
    add_hole_up_to(segment, end);
    classify(trace, segment, each.is_expandable);
    layout.segments.push_back(std::move(segment));
  }
  if (next != live.end()) return std::nullopt;
  add_up(trace, layout);
  return layout;
}

Layout layout_before(const Trace& trace, std::size_t event) {
  auto recorded = recorded_layout(trace, segments_before(trace, event), live_before(trace, event));
  return recorded ? std::move(*recorded) : reference_layout(trace, event);
}

Bytes stuck_bytes(const Layout::Segment& segment, const Layout::Piece& hole) {
  if (segment.pieces.size() == 1) return 0;
  if (segment.page_bytes == 0) return hole.bytes;
  const Bytes offset = hole.address - segment.address;
  const PageSize page{segment.page_bytes};
  return hole.bytes - page.span(page.within({offset, offset + hole.bytes})).size();
}

}  // namespace vmmref
