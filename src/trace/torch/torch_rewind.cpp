#include "trace/torch/torch_rewind.h"

#include <algorithm>
#include <iterator>
#include <set>

namespace vmmref::torch_records {
namespace {

bool is_about_a_block(Action action) {
  return action == Action::alloc || action == Action::free_requested ||
         action == Action::free_completed;
}

/// Recent versions can be told not to record some actions.
bool lacks_completions(const std::vector<Entry>& history) {
  std::set<Address> requested;
  bool reused = false;
  for (const Entry& entry : history) {
    if (entry.action == Action::free_completed) return false;
    if (entry.action == Action::free_requested) requested.insert(entry.address);
    if (entry.action == Action::alloc) reused |= requested.contains(entry.address);
  }
  return reused;
}

std::size_t erase_overlapping(LiveBlocks& blocks, const Entry& entry) {
  auto first = blocks.lower_bound(entry.address);
  if (first != blocks.begin()) {
    const auto& [address, block] = *std::prev(first);
    if (address + block.bytes > entry.address) --first;
  }
  const auto last = blocks.lower_bound(entry.address + std::max<Bytes>(entry.bytes, 1));
  const std::size_t before = blocks.size();
  blocks.erase(first, last);
  return before - blocks.size();
}

}  // namespace

Rewound rewind(const Device& device) {
  Rewound result{.lacks_completions = lacks_completions(device.history)};
  // The snapshot's blocks that the history does not account for.
  LiveBlocks untouched = device.live;
  std::set<Address> mentioned;

  for (std::size_t i = device.history.size(); i > 0; --i) {
    const Entry& entry = device.history[i - 1];
    if (!is_about_a_block(entry.action)) continue;
    const bool is_last_mention = mentioned.insert(entry.address).second;
    if (is_last_mention && entry.action != Action::free_completed) {
      const bool was_freed = entry.action == Action::free_requested && result.lacks_completions;
      if (untouched.erase(entry.address) == 0 && !was_freed) ++result.vanished_blocks;
    }
    if (entry.action == Action::alloc) {
      result.live.erase(entry.address);
    } else {
      result.live[entry.address] = {entry.bytes, entry.stream};
    }
  }

  // A block that no entry accounts for was there all along, unless the history had another use for
  // its addresses: then it came after recording stopped.
  for (const Entry& entry : device.history) {
    if (entry.action != Action::oom) result.later_blocks += erase_overlapping(untouched, entry);
  }
  result.live.merge(untouched);
  return result;
}

}  // namespace vmmref::torch_records
