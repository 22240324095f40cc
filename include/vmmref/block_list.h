// Any allocator's block list and free index, as plain data. block_checks.h judges it.
// Header only, C++17.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "vmmref/subject.h"

namespace vmmref::block_list {

struct Range {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;

  std::uint64_t end() const { return address + bytes; }
};

enum class State : std::uint8_t {
  free,
  live,
  /// Freed, but not yet of use to any request. It need not merge, and is not in the index.
  held,
};

struct Block {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  State state = State::free;
  /// Stands for its stream, pool or size class. Blocks of different groups need not merge, and do
  /// not compete for a request.
  std::uint64_t group = 0;

  std::uint64_t end() const { return address + bytes; }
  bool is_free() const { return state == State::free; }
};

struct Layout {
  /// By address. Offsets do as well, if all are from one base.
  std::vector<Block> blocks{};
  /// The entries of the index of free blocks, in any order.
  std::optional<std::vector<Range>> index{};
  /// By address. Unset: all blocks are in one segment, which starts and ends where they do.
  std::optional<std::vector<Range>> segments{};
};

/// The first of these blocks or ranges, which are in order, that ends after the address.
template <class Sorted>
auto first_reaching(const Sorted& sorted, std::uint64_t address) {
  return std::partition_point(sorted.begin(), sorted.end(),
                              [&](const auto& each) { return each.end() <= address; });
}

/// The one that holds the address, or null.
template <class Entry>
const Entry* find_at(const std::vector<Entry>& sorted, std::uint64_t address) {
  const auto found = first_reaching(sorted, address);
  return found != sorted.end() && found->address <= address ? &*found : nullptr;
}

/// All that `list(out, capacity)` has, by the convention of vmmref_subject_blocks. It is asked
/// until there is room to spare. Throws std::runtime_error if it breaks that convention.
template <class List>
std::vector<vmmref_block> read_all(List&& list, std::size_t expected = 0) {
  constexpr std::size_t kMostEntries = std::size_t{1} << 23;
  constexpr std::size_t kSpare = 32;
  constexpr std::uint64_t kUntouched = 0x5a5a5a5a5a5a5a5a;
  const auto is_untouched = [&](const vmmref_block& entry) { return entry.bytes == kUntouched; };
  for (std::size_t capacity = expected + kSpare;;) {
    std::vector<vmmref_block> entries(capacity + kSpare);
    std::fill(entries.end() - kSpare, entries.end(), vmmref_block{0, kUntouched, 0});
    const std::size_t count = list(entries.data(), capacity);
    if (!std::all_of(entries.end() - kSpare, entries.end(), is_untouched))
      throw std::runtime_error("it wrote more entries than there was room for");
    if (count < capacity) {
      entries.resize(count);
      return entries;
    }
    if (count > kMostEntries)
      throw std::runtime_error("it gave a count of " + std::to_string(count));
    capacity = count + count / 2;
  }
}

inline std::vector<Range> to_ranges(const std::vector<vmmref_block>& entries) {
  std::vector<Range> ranges;
  ranges.reserve(entries.size());
  for (const vmmref_block& entry : entries) ranges.push_back({entry.address, entry.bytes});
  return ranges;
}

inline std::vector<Block> to_blocks(const std::vector<vmmref_block>& entries) {
  std::vector<Block> blocks;
  blocks.reserve(entries.size());
  for (const auto& [address, bytes, live] : entries) {
    const State state = live == VMMREF_BLOCK_HELD ? State::held : State::live;
    blocks.push_back({address, bytes, live == VMMREF_BLOCK_FREE ? State::free : state});
  }
  return blocks;
}

}  // namespace vmmref::block_list
