#pragma once

#include <utility>
#include <vector>

namespace vmmref {

/// Keeps the nodes that a std::map has done with, so that a warm allocator needs no host memory.
template <class Map>
class SpareNodes {
 public:
  using Iterator = typename Map::iterator;

  /// Adds a key that belongs just before `next`. Its value is left as some earlier one was.
  Iterator insert(Map& map, Iterator next, const typename Map::key_type& key) {
    if (nodes_.empty()) return map.try_emplace(next, key);
    nodes_.back().key() = key;
    const Iterator added = map.insert(next, std::move(nodes_.back()));
    nodes_.pop_back();
    return added;
  }

  void erase(Map& map, Iterator entry) { nodes_.push_back(map.extract(entry)); }

 private:
  std::vector<typename Map::node_type> nodes_;
};

}  // namespace vmmref
