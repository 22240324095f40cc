#pragma once

#include <array>
#include <stdexcept>

#include "allocator/blocks.h"

namespace vmmref::core {

using Key = std::pair<Bytes, Bytes>;
inline Key by_size(const Node& node) { return {node.size, node.offset}; }
inline Key by_end(const Node& node) { return {node.end(), 0}; }
inline Key successor(Key key) { return {key.first, key.second + 1}; }

/// A search tree in the nodes themselves. It is a treap: each parent outranks its children, by a
/// hash of its id, which keeps the depth logarithmic. A node's key must not change while it is in.
template <Key (&key_of)(const Node&), Id Links::*kLeft = &Links::left,
          Id Links::*kRight = &Links::right>
struct Tree {
  static std::uint64_t rank(std::uint64_t id) {
    id *= 0x9e3779b97f4a7c15;
    return (id ^ id >> 32) * 0xd6e8feb86659fd93;
  }

  void add(Blocks& blocks, Id id) {
    const Key key = key_of(blocks[id]);
    Id* at = &root;
    while (*at != 0 && rank(*at) > rank(id)) {
      at = &(blocks[*at].*(key < key_of(blocks[*at]) ? kLeft : kRight));
    }
    // The subtree in its place is split into what is below the key, and what is above.
    Id *low = &(blocks[id].*kLeft), *high = &(blocks[id].*kRight);
    for (Id rest = std::exchange(*at, id); rest != 0;) {
      const bool is_low = key_of(blocks[rest]) < key;
      Id*& side = is_low ? low : high;
      *side = rest;
      side = &(blocks[rest].*(is_low ? kRight : kLeft));
      rest = *side;
    }
    *low = *high = 0;
  }

  void remove(Blocks& blocks, Id id) {
    const Key key = key_of(blocks[id]);
    Id* at = &root;
    for (; *at != id; at = &(blocks[*at].*(key < key_of(blocks[*at]) ? kLeft : kRight))) {
      if (*at == 0) throw std::logic_error("free-index: a block to be removed is not listed");
    }
    Id low = blocks[id].*kLeft, high = blocks[id].*kRight;
    while (low != 0 && high != 0) {
      const bool low_rises = rank(low) > rank(high);
      Id& side = low_rises ? low : high;
      *at = side;
      at = &(blocks[side].*(low_rises ? kRight : kLeft));
      side = *at;
    }
    *at = low | high;
  }

  /// The least node that is not below the key; or with `below`, the greatest that is.
  Id find(const Blocks& blocks, Key key, bool below = false) const {
    Id found = 0;
    for (Id id = root; id != 0;) {
      const bool is_below = key_of(blocks[id]) < key;
      if (is_below == below) found = id;
      id = blocks[id].*(is_below ? kRight : kLeft);
    }
    return found;
  }

  Id root = 0;
};

/// Blocks by size and offset, cut into 16 bins for each doubling of the size. The cuts change no
/// answer. They only keep each tree small.
///
/// Invariant: a bin's bit in `used` is set exactly if it has a block, and a row's in `rows` if one
/// of its bins has.
struct Shelf {
  static constexpr unsigned kBins = 512;
  static unsigned bin_of(Bytes size) {
    size = std::max<Bytes>(size, 16);
    const int row = 59 - std::countl_zero(size);
    return std::min<unsigned>(16 * row + (size >> row) - 16, kBins - 1);
  }

  void add(Blocks& blocks, Id id) {
    const unsigned bin = bin_of(blocks[id].size);
    bins[bin].add(blocks, id);
    used[bin / 16] |= 1U << bin % 16;
    rows |= 1U << bin / 16;
  }

  void remove(Blocks& blocks, Id id) {
    const unsigned bin = bin_of(blocks[id].size);
    bins[bin].remove(blocks, id);
    if (bins[bin].root == 0 && (used[bin / 16] ^= 1U << bin % 16) == 0) rows ^= 1U << bin / 16;
  }

  /// The least block that is not below the key.
  Id find(const Blocks& blocks, Key key) const {
    if (rows == 0) return 0;
    const unsigned bin = bin_of(key.first);
    if (const Id id = bins[bin].find(blocks, key)) return id;
    unsigned row = bin / 16, later = used[row] & ~1U << bin % 16;
    if (later == 0) {
      row = std::countr_zero(rows & ~1U << row);
      if (row == used.size()) return 0;
      later = used[row];
    }
    return bins[16 * row + std::countr_zero(later)].find(blocks, {});
  }

  /// The greatest block that is below the key.
  Id find_below(const Blocks& blocks, Key key = {kLargestSize, 0}) const {
    Id id = 0;
    for (unsigned bin = bin_of(key.first) + 1; id == 0 && bin != 0;)
      id = bins[--bin].find(blocks, key, true);
    return id;
  }

  bool is_sound() const {
    for (unsigned row = 0; row < used.size(); ++row) {
      unsigned bits = 0;
      for (unsigned bin = 0; bin < 16; ++bin)
        bits |= (bins[16 * row + bin].root != 0 ? 1 : 0) << bin;
      if (bits != used[row] || (bits != 0) != (rows >> row & 1)) return false;
    }
    return true;
  }

  std::uint32_t rows = 0;
  std::array<std::uint16_t, kBins / 16> used{};
  std::array<Tree<by_size>, kBins> bins{};
};

/// Calls `visit(id)` with each block of a shelf or a tree, from the smallest on.
template <class Index, class Visit>
void for_each(const Index& index, const Blocks& blocks, Visit&& visit) {
  for (Id id = index.find(blocks, {}); id != 0;
       id = index.find(blocks, successor(by_size(blocks[id])))) {
    visit(id);
  }
}

}  // namespace vmmref::core
