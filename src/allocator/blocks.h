#pragma once

#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "allocator/pages.h"
#include "vmmref/snapshot.h"

namespace vmmref::core {

/// A node's place in the slab. Node 0 heads the list, so elsewhere 0 means none.
using Id = std::uint32_t;

struct Links {
  /// Its neighbours by address, and its place in the free index.
  Id prev = 0, next = 0, tree = 0, parent = 0, left = 0, right = 0;
  /// The next in its bucket of the table, or among the spare nodes.
  Id chain = 0;
  std::uint8_t pool = 0;
  bool is_block = false;
  /// A clean block that is known to have no idle page.
  bool is_bare = false;
};

/// Two cache lines, which a CPU fetches as a pair. A search reads only the first.
struct alignas(128) Node : Links, Block {
  /// Of a held block: how many of the other streams, from the first on, are known to have passed.
  std::uint32_t passed = 0;
  /// On the system path: what alignment added to the driver's address.
  std::uint32_t skipped_bytes = 0;

  Span span() const { return {offset, end()}; }
  /// The stream that a pending or held block waits for next.
  Stream awaited() const { return state == State::held ? other_streams[passed] : stream; }
};

/// A device's blocks: a slab of nodes, a circular list by address, and a table of the live ones.
/// Each pool ends in a post, an empty live block, so every block has two neighbours.
///
/// Invariant: the table holds each live block once, under its handle or else its offset.
struct Blocks {
  static constexpr Id post(std::size_t pool) { return static_cast<Id>(pool + 1); }

  Blocks() {
    for (Id id = 0; id < 3; ++id) {
      nodes.push_back({{(id + 2) % 3, (id + 1) % 3}, {0, 0, Block::State::live}});
    }
  }
  Node& operator[](Id id) { return nodes[id]; }
  const Node& operator[](Id id) const { return nodes[id]; }
  void prefetch(Id id) const {
    __builtin_prefetch(&nodes[id]);
    __builtin_prefetch(&nodes[id].handle);
  }

  /// Until there are this many, making a node takes no host memory and moves no other.
  void reserve(std::size_t count) {
    if (2 * count <= buckets.size() && count <= nodes.capacity()) [[likely]]
      return;
    nodes.reserve(std::bit_ceil(count));
    scratch.reserve(nodes.capacity());
    buckets = std::vector<Id>(2 * std::bit_ceil(nodes.capacity()));
    for (Id id = post(1) + 1; id < nodes.size(); ++id) {
      if (nodes[id].is_block && nodes[id].is_live()) enter(id);
    }
  }

  /// A clean node that is not in the list.
  Id make(std::size_t pool, Span span) {
    const Id id = spare != 0 ? spare : static_cast<Id>(nodes.size());
    Node& node = spare != 0 ? nodes[id] : nodes.emplace_back();
    spare = node.chain;
    node.pool = static_cast<std::uint8_t>(pool);
    node.offset = span.begin;
    node.size = span.size();
    make_clean(node);
    return id;
  }
  static void make_clean(Node& node) {
    node.state = Block::State::clean;
    node.stream = Stream::legacy;
    node.ticket = 0;
  }
  void recycle(Id id) { nodes[id].chain = std::exchange(spare, id); }

  Id link(Id id, Id next) {
    nodes[id].next = next;
    nodes[id].prev = std::exchange(nodes[next].prev, id);
    nodes[id].is_block = true;
    return nodes[nodes[id].prev].next = id;
  }
  Id unlink(Id id) {
    nodes[nodes[id].prev].next = nodes[id].next;
    nodes[nodes[id].next].prev = nodes[id].prev;
    nodes[id].is_block = false;
    return id;
  }

  Id& bucket(std::uint64_t handle, Bytes offset) {
    // Fibonacci hashing: the top bits of the product depend on all of the key.
    const std::uint64_t hash = (handle != 0 ? handle : offset) * 0x9e3779b97f4a7c15;
    return buckets[hash >> std::countl_zero(buckets.size() - 1)];
  }
  /// The link in the table that leads to this live block, or else the 0 that ends its bucket.
  Id& entry(std::uint64_t handle, Bytes offset) {
    Id* at = &bucket(handle, offset);
    while (*at != 0 &&
           (nodes[*at].handle != handle || (handle == 0 && nodes[*at].offset != offset))) {
      at = &nodes[*at].chain;
    }
    return *at;
  }
  void enter(Id id) {
    nodes[id].chain = std::exchange(bucket(nodes[id].handle, nodes[id].offset), id);
  }

  /// The first block that ends above the offset, or the last post. It walks from the nearest hint
  /// that is still true, and leaves one at each step, so no stretch is walked twice.
  Id holder(Bytes offset) {
    if (hints.size() > 2 * nodes.size()) hints.clear();
    Id id = 0;
    for (auto it = hints.upper_bound(offset); id == 0 && it != hints.begin();
         it = hints.erase(it)) {
      const Node& node = nodes[(--it)->second];
      if (node.is_block && node.offset == it->first) id = it->second;
    }
    for (;; id = nodes[id].next) {
      if (nodes[id].is_block) hints[nodes[id].offset] = id;
      if (id == post(1) || nodes[id].end() > offset) return id;
    }
  }

  std::vector<Node> nodes;
  Id spare = 0;
  /// For Tree::name.
  Id last_tree = 0;
  std::vector<Id> buckets = std::vector<Id>(2);
  std::map<Bytes, Id> hints;
  /// With room for every node.
  std::vector<Id> scratch;
};

}  // namespace vmmref::core
