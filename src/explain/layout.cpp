#include "explain/layout.h"

#include <algorithm>

#include "explain/placement.h"

namespace vmmref {
namespace {

void add_hole_up_to(Layout::Segment& segment, Address end) {
  const Address begin = segment.pieces.empty()
                            ? segment.address
                            : segment.pieces.back().address + segment.pieces.back().bytes;
  if (begin < end) segment.pieces.push_back({begin, end - begin});
}

/// A remainder that PyTorch would not have split off belongs to the block before it.
void absorb_remainders(const TorchRules& rules, Layout::Segment& segment) {
  std::vector<Layout::Piece> pieces;
  for (const Layout::Piece& piece : segment.pieces) {
    if (piece.block || pieces.empty() ||
        (piece.bytes > TorchRules::kSmallRequestBytes &&
         pieces.back().bytes < rules.max_split_bytes)) {
      pieces.push_back(piece);
    } else {
      pieces.back().bytes += piece.bytes;
    }
  }
  segment.pieces = std::move(pieces);
}

void classify(const Trace& trace, Layout::Segment& segment, bool is_expandable) {
  constexpr Bytes kSmall = TorchRules::kSmallSegmentBytes;
  const Bytes large = trace.torch_rules.large_segment_bytes;
  segment.is_small = is_expandable ? segment.bytes % large != 0 : segment.bytes == kSmall;
  for (const Layout::Piece& piece : segment.pieces) {
    if (piece.block)
      segment.is_small = trace.blocks[*piece.block].bytes <= TorchRules::kSmallRequestBytes;
  }
  if (is_expandable) segment.page_bytes = segment.is_small ? kSmall : large;
  if (!is_expandable && !segment.is_small) absorb_remainders(trace.torch_rules, segment);
}

void add_up(const Trace& trace, Layout& layout) {
  for (Layout::Segment& segment : layout.segments) {
    layout.reserved_bytes += segment.bytes;
    for (const Layout::Piece& piece : segment.pieces) {
      if (piece.block) {
        layout.live_bytes += trace.blocks[*piece.block].bytes;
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
      const Bytes rounded =
          block.held_bytes != 0 ? block.held_bytes : trace.torch_rules.rounded(block.bytes);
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

PoolId pool_of_request(const Trace& trace, const Layout& layout, std::size_t event) {
  const Trace::Failure& failure = trace.failures[trace.events[event].index];
  if (failure.pool || !layout.is_recorded) return failure.pool.value_or(0);
  // Outside a pool it would have taken such a hole, or given such a segment back.
  const auto betrays_it = [&](const Layout::Segment& segment) {
    const bool suits = segment.stream == failure.stream &&
                       segment.is_small == (failure.bytes <= TorchRules::kSmallRequestBytes);
    return segment.pool == 0 &&
           std::ranges::any_of(segment.pieces, [&](const Layout::Piece& piece) {
             return !piece.block && ((segment.pieces.size() == 1 && segment.page_bytes == 0) ||
                                     (suits && piece.bytes >= failure.bytes &&
                                      piece.bytes < trace.torch_rules.max_split_bytes));
           });
  };
  if (std::ranges::none_of(layout.segments, betrays_it)) return 0;
  while (event-- != 0 && trace.events[event].kind != Trace::Event::Kind::alloc) continue;
  const PoolId last =
      event < trace.events.size() ? trace.blocks[trace.events[event].index].pool : 0;
  return last != 0 ? last : kMaxPools;
}

Bytes stuck_bytes(const Layout::Segment& segment, const Layout::Piece& hole) {
  if (segment.pieces.size() == 1) return 0;
  if (segment.page_bytes == 0) return hole.bytes;
  const Bytes offset = hole.address - segment.address;
  const PageSize page{segment.page_bytes};
  return hole.bytes - page.span(page.within({offset, offset + hole.bytes})).size();
}

}  // namespace vmmref
