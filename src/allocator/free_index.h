#pragma once

#include <array>
#include <stdexcept>

#include "allocator/blocks.h"

namespace vmmref::core {

using Key = std::pair<Bytes, Bytes>;
inline Key by_size(const Node& node) { return {node.size, node.offset}; }
inline Key by_end(const Node& node) { return {node.end(), 0}; }

/// A search tree in the nodes themselves. It is a treap: each parent outranks its children, by a
/// hash of its id, which keeps the depth logarithmic. A node's key must not change while it is in.
/// What it writes to the parent link of node 0 is never read.
template <Key (&key_of)(const Node&), auto kTree, auto kParent, auto kLeft, auto kRight>
struct Tree {
  static std::uint64_t rank(std::uint64_t id) {
    id *= 0x9e3779b97f4a7c15;
    return (id ^ id >> 32) * 0xd6e8feb86659fd93;
  }
  static auto& child(auto& node, bool is_right) { return is_right ? node.*kRight : node.*kLeft; }
  Id& link_to(Blocks& blocks, Id id) {
    const Id parent = blocks[id].*kParent;
    return parent == 0 ? root : child(blocks[parent], blocks[parent].*kRight == id);
  }
  /// Puts a node in its parent's place, and keeps the order.
  void raise(Blocks& blocks, Id id) {
    const Id parent = blocks[id].*kParent;
    const bool side = blocks[parent].*kRight == id;
    link_to(blocks, parent) = id;
    blocks[id].*kParent = std::exchange(blocks[parent].*kParent, id);
    const Id inner = std::exchange(child(blocks[id], !side), parent);
    child(blocks[parent], side) = inner;
    blocks[inner].*kParent = parent;
  }

  void add(Blocks& blocks, Id id) {
    Node& node = blocks[id];
    Id parent = 0, *at = &root;
    for (; *at != 0; at = &child(blocks[parent], key_of(blocks[parent]) < key_of(node)))
      parent = *at;
    *at = id;
    while (name == 0) name = ++blocks.last_tree;
    node.*kTree = name;
    node.*kParent = parent;
    node.*kLeft = node.*kRight = 0;
    while (id != root && rank(node.*kParent) < rank(id)) raise(blocks, id);
  }

  void remove(Blocks& blocks, Id id) {
    if (name == 0 || std::exchange(blocks[id].*kTree, 0) != name)
      throw std::logic_error("free-index: a block to be removed is not listed");
    const Id &low = blocks[id].*kLeft, &high = blocks[id].*kRight;
    while (low != 0 && high != 0) raise(blocks, rank(low) > rank(high) ? low : high);
    link_to(blocks, id) = low | high;
    blocks[low | high].*kParent = blocks[id].*kParent;
  }

  /// The least node that is not below the key; or with `below`, the greatest that is.
  Id find(const Blocks& blocks, Key key, bool below = false) const {
    Id found = 0;
    for (Id id = root; id != 0;) {
      const bool is_below = key_of(blocks[id]) < key;
      if (is_below == below) found = id;
      id = child(blocks[id], is_below);
    }
    return found;
  }
  bool holds(Blocks& blocks, Id id) {
    return find(blocks, key_of(blocks[id])) == id && link_to(blocks, id) == id &&
           blocks[id].*kTree == name;
  }

  Id root = 0;
  /// Its nodes carry this, so that removing any other is noticed without a search.
  Id name = 0;
};

using BySize = Tree<by_size, &Node::tree, &Node::parent, &Node::left, &Node::right>;

/// Blocks by size and offset, cut into 16 bins for each doubling of the size. The cuts change no
/// answer. They only keep each tree small.
///
/// Invariant: a bin's bit in `used` is set exactly if it has a block, and a row's in `rows` if one
/// of its bins has.
struct Shelf {
  static constexpr unsigned kBins = 512;
  static unsigned bin_of(Bytes size) {
    size = std::max<Bytes>(size, 16);
    const Bytes row = 59 - std::countl_zero(size);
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
    if (bins[bin].root != 0) return;
    used[bin / 16] ^= 1U << bin % 16;
    if (used[bin / 16] == 0) rows ^= 1U << bin / 16;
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
    const unsigned top = 16 * (32 - std::countl_zero(rows));
    for (unsigned bin = std::min(top, bin_of(key.first) + 1); id == 0 && bin != 0;)
      id = bins[--bin].find(blocks, key, true);
    return id;
  }

  bool holds(Blocks& blocks, Id id) { return bins[bin_of(blocks[id].size)].holds(blocks, id); }

  std::uint32_t rows = 0;
  std::array<std::uint16_t, kBins / 16> used{};
  std::array<BySize, kBins> bins{};
};

/// Calls `visit(id)` with each block of a shelf or a tree, from the smallest on.
void for_each(const auto& index, const Blocks& blocks, auto&& visit) {
  for (Id id = index.find(blocks, {}); id != 0;
       id = index.find(blocks, {blocks[id].size, blocks[id].offset + 1})) {
    visit(id);
  }
}

}  // namespace vmmref::core
