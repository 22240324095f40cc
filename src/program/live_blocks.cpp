#include "program/live_blocks.h"

#include <iterator>
#include <unordered_map>

namespace vmmref {

BlockId* block_of(Op& op) {
  return std::visit(
      [](auto& typed) -> BlockId* {
        if constexpr (requires { typed.block; }) return &typed.block;
        return nullptr;
      },
      op);
}

bool LiveBlocks::allows(const Op& op) const {
  if (const auto* alloc = std::get_if<op::Alloc>(&op)) return alloc->block >= next_id_;
  if (const auto* free = std::get_if<op::Free>(&op)) return entries_.contains(free->block);
  if (const auto* use = std::get_if<op::Use>(&op)) {
    const auto found = entries_.find(use->block);
    return found != entries_.end() &&
           (use->offset == 0 || (use->stream && use->offset < found->second.alloc.bytes));
  }
  if (const auto* pin = std::get_if<op::Pin>(&op)) {
    const auto found = entries_.find(pin->block);
    return found != entries_.end() && found->second.alloc.movable &&
           (pin->pin || found->second.pins != 0);
  }
  return true;
}

void LiveBlocks::apply(const Op& op) {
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

const LiveBlocks::Entry& LiveBlocks::nth(std::size_t index) const {
  return std::next(entries_.begin(), static_cast<std::ptrdiff_t>(index))->second;
}

std::size_t LiveBlocks::index_of(BlockId block) const {
  return static_cast<std::size_t>(std::distance(entries_.begin(), entries_.find(block)));
}

Program normalized(const Program& program) {
  Program result{program.capacity_bytes, program.driver, program.config};
  result.limits = program.limits;
  LiveBlocks live;
  std::unordered_map<BlockId, BlockId> new_ids;
  for (Op op : program.ops) {
    if (BlockId* block = block_of(op)) {
      if (std::holds_alternative<op::Alloc>(op)) new_ids[*block] = live.next_id();
      const auto found = new_ids.find(*block);
      if (found == new_ids.end()) continue;
      *block = found->second;
    }
    if (!live.allows(op)) continue;
    live.apply(op);
    result.ops.push_back(std::move(op));
  }
  return result;
}

}  // namespace vmmref
