#include "explain/torch_start.h"

#include <algorithm>

#include "explain/layout.h"
#include "program/operations.h"

namespace vmmref {
namespace {

constexpr Bytes kSmallRequestBytes = TorchRules::kSmallRequestBytes;

bool is_expandable(std::string settings) {
  std::erase(settings, ' ');
  return settings.find("expandable_segments:True") != std::string::npos;
}

/// Steers best fit by leaving it no choice: while one segment is being built, all others are full.
class Rebuilder {
 public:
  Rebuilder(const Trace& trace, std::vector<Op>& ops)
      : trace_(trace), ops_(ops), next_filler_(static_cast<BlockId>(trace.blocks.size())) {}

  void build(Layout::Segment segment) {
    // A plain segment is as large as the request that makes it. An expandable one grows by pages.
    if (segment.page_bytes == 0) free(fill(segment, segment.bytes));
    if (segment.page_bytes != 0 && !segment.is_small) join_small_holes(segment.pieces);
    std::vector<std::pair<BlockId, std::vector<BlockId>>> stand_ins;
    for (const Layout::Piece& piece : segment.pieces) {
      if (!piece.block) {
        for (const BlockId filler : fill(segment, piece.bytes)) holes_.push_back(filler);
      } else if (piece.bytes <= trace_.torch_rules.rounded(trace_.blocks[*piece.block].bytes)) {
        place(segment, *piece.block);
      } else {
        stand_ins.emplace_back(*piece.block, fill(segment, piece.bytes));
      }
    }
    // A block with a remainder gets it only from a hole of just that size.
    for (const auto& [block, fillers] : stand_ins) {
      free(fillers);
      place(segment, block);
    }
  }

  void finish() {
    free(holes_);
    ops_.emplace_back(op::Maintain{op::Maintain::Action::reset_peaks});
  }

 private:
  /// No request for a large segment is this small, so such a hole comes about as a remainder.
  static void join_small_holes(std::vector<Layout::Piece>& pieces) {
    const auto is_small_hole = [](const Layout::Piece& piece) {
      return !piece.block && piece.bytes <= kSmallRequestBytes;
    };
    for (std::size_t i = 0; i < pieces.size() && pieces.size() > 1; ++i) {
      if (is_small_hole(pieces[i])) pieces[i == 0 ? 1 : i - 1].bytes += pieces[i].bytes;
    }
    std::erase_if(pieces, is_small_hole);
  }

  std::vector<BlockId> fill(const Layout::Segment& segment, Bytes bytes) {
    std::vector<BlockId> fillers;
    while (bytes != 0) {
      const Bytes part =
          segment.is_small && segment.bytes <= GiB ? std::min(bytes, kSmallRequestBytes) : bytes;
      ops_.emplace_back(op::Alloc{next_filler_, part, 0, segment.stream, false, segment.pool});
      fillers.push_back(next_filler_++);
      bytes -= part;
    }
    return fillers;
  }

  void place(const Layout::Segment& segment, BlockId id) {
    ops_.emplace_back(
        op::Alloc{id, trace_.blocks[id].bytes, 0, segment.stream, false, segment.pool});
  }

  void free(const std::vector<BlockId>& ids) {
    for (const BlockId id : ids) ops_.emplace_back(op::Free{id});
  }

  const Trace& trace_;
  std::vector<Op>& ops_;
  BlockId next_filler_;
  std::vector<BlockId> holes_;
};

std::vector<Op> rebuilding(const Trace& trace, const Layout& layout) {
  std::vector<Op> ops;
  Rebuilder rebuilder(trace, ops);
  for (const Layout::Segment& segment : layout.segments) rebuilder.build(segment);
  rebuilder.finish();
  return ops;
}

}  // namespace

std::vector<Op> last_oom_alone(const Trace& trace) {
  const auto event = last_failure(trace);
  const auto layout =
      event ? recorded_layout(trace, segments_before(trace, *event), live_before(trace, *event))
            : std::nullopt;
  if (!event || !layout) return {};
  std::vector<Op> ops = rebuilding(trace, *layout);
  const Trace::Failure& failure = trace.failures.back();
  ops.emplace_back(
      op::Probe{failure.bytes, 0, failure.stream, pool_of_request(trace, *layout, *event)});
  return ops;
}

bool has_descending_addresses(const Trace& trace) {
  std::ptrdiff_t lead = 0;
  Address last = 0;
  for (const auto& [event, grows, segment] : trace.segment_changes) {
    if (!grows || segment.is_expandable) continue;
    if (last != 0) lead += segment.address < last ? 1 : -1;
    last = segment.address;
  }
  return lead > 0;
}

Program to_torch_program(const Trace& trace, const std::optional<std::string>& settings,
                         bool descending_addresses) {
  Program program = to_program(trace);
  program.driver.descending_addresses = descending_addresses;
  program.config = settings.value_or(trace.torch_settings.value_or(""));
  auto failure = trace.failures.begin();
  for (Op& op : program.ops) {
    if (auto* alloc = std::get_if<op::Alloc>(&op)) alloc->pool = trace.blocks[alloc->block].pool;
    if (auto* probe = std::get_if<op::Probe>(&op)) probe->pool = failure++->pool.value_or(0);
  }
  if (const auto event = last_failure(trace); event && trace.torch_settings) {
    std::get<op::Probe>(program.ops[trace.initial_blocks + *event]).pool =
        pool_of_request(trace, layout_before(trace, *event), *event);
  }
  if (is_expandable(program.config) != is_expandable(trace.torch_settings.value_or("")))
    return program;
  auto start = recorded_layout(trace, initial_segments(trace), live_before(trace, 0));
  if (!start || start->segments.empty()) return program;
  if (descending_addresses && !is_expandable(program.config)) std::ranges::reverse(start->segments);

  std::vector<Op> ops = rebuilding(trace, *start);
  ops.insert(ops.end(), program.ops.begin() + static_cast<std::ptrdiff_t>(trace.initial_blocks),
             program.ops.end());
  program.ops = std::move(ops);
  if (start->reserved_bytes > capacity_of(program) / 2) {
    program.capacity_bytes = std::min(round_up(2 * start->reserved_bytes, GiB), kMaxCapacityBytes);
  }
  return program;
}

}  // namespace vmmref
