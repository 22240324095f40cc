#include "program/live_blocks.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>

namespace vmmref {
namespace {

Program well_formed(const Program& program, bool keep_expectations) {
  Program result{program.capacity_bytes, program.driver, program.config};
  result.limits = program.limits;
  result.claims = program.claims;
  LiveBlocks live;
  std::unordered_map<BlockId, BlockId> new_ids;
  // By operation, how many of those before it were kept.
  std::vector<std::uint32_t> kept;
  kept.reserve(program.ops.size());
  for (Op op : program.ops) {
    const std::size_t index = kept.size();
    kept.push_back(static_cast<std::uint32_t>(result.ops.size()));
    if (!keep_expectations && std::holds_alternative<op::Expect>(op)) continue;
    if (auto* repeat = std::get_if<op::Repeat>(&op)) {
      repeat->last = kept[index] - kept[index - std::min<std::size_t>(repeat->last, index)];
    }
    if (BlockId* block = block_of(op)) {
      if (std::holds_alternative<op::Alloc>(op)) new_ids[*block] = live.next_id();
      const auto found = new_ids.find(*block);
      if (found == new_ids.end()) continue;
      *block = found->second;
    }
    live.append(std::move(op), result);
  }
  return result;
}

}  // namespace

BlockId* block_of(Op& op) {
  return std::visit(
      [](auto& typed) -> BlockId* {
        if constexpr (requires { typed.block; }) return &typed.block;
        return nullptr;
      },
      op);
}

bool LiveBlocks::allows(const Op& op) const {
  const Declaration& declared = declaration_of(op);
  Preceding before{.operations = operations_};
  if (const Field* fresh = declared.field(Field::Type::new_block)) {
    if (fresh->get(op) < next_id_) return false;
  } else if (const Field* named = declared.field(Field::Type::live_block)) {
    const auto found = entries_.find(static_cast<BlockId>(named->get(op).value()));
    if (found == entries_.end()) return false;
    before.block = &found->second;
  }
  return declared.refusal == nullptr || declared.refusal(op, before).empty();
}

void LiveBlocks::append(Op op, Program& program) {
  if (!allows(op)) return;
  apply(op);
  program.ops.push_back(std::move(op));
}

void LiveBlocks::apply(const Op& op) {
  ++operations_;
  if (const auto* alloc = std::get_if<op::Alloc>(&op)) {
    entries_[alloc->block] = {*alloc};
    next_id_ = alloc->block + 1;
  } else if (const auto* free = std::get_if<op::Free>(&op)) {
    entries_.erase(free->block);
  } else if (const auto* pin = std::get_if<op::Pin>(&op)) {
    std::uint64_t& pins = entries_.at(pin->block).pins;
    pins = pin->pin ? pins + 1 : pins - 1;
  }
}

const LiveBlock& LiveBlocks::nth(std::size_t index) const {
  return std::next(entries_.begin(), static_cast<std::ptrdiff_t>(index))->second;
}

std::size_t LiveBlocks::index_of(BlockId block) const {
  return static_cast<std::size_t>(std::distance(entries_.begin(), entries_.find(block)));
}

Program normalized(const Program& program) { return well_formed(program, true); }

Program without_expectations(const Program& program) { return well_formed(program, false); }

}  // namespace vmmref
