// Best fit as a textbook has it, with a lock and statistics: the baseline for the benchmarks.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "vmmref/program.h"
#include "vmmref/stats.h"

namespace vmmref::bench {

/// One endless arena. It knows no streams and no driver.
class ListBestFit {
 public:
  ListBestFit() { list(blocks_.insert(blocks_.end(), {256, Bytes{1} << 60, true})); }

  Address allocate(Bytes bytes, StreamId /*stream*/) {
    const Bytes size = (bytes + 255) / 256 * 256;
    const std::lock_guard lock(mutex_);
    const auto entry = free_.lower_bound({size, 0});
    const auto block = entry->second;
    free_.erase(entry);
    if (block->size > size) {
      list(blocks_.insert(std::next(block), {block->address + size, block->size - size, true}));
    }
    *block = {block->address, size, false};
    live_.emplace(block->address, block);
    allocated_.add(size);
    return block->address;
  }

  void free(Address address) {
    const std::lock_guard lock(mutex_);
    auto block = live_.extract(address).mapped();
    allocated_.current -= block->size;
    block->is_free = true;
    if (const auto next = std::next(block); next != blocks_.end() && next->is_free) {
      free_.erase({next->size, next->address});
      block->size += next->size;
      blocks_.erase(next);
    }
    if (block != blocks_.begin() && std::prev(block)->is_free) {
      const auto previous = std::prev(block);
      free_.erase({previous->size, previous->address});
      previous->size += block->size;
      blocks_.erase(std::exchange(block, previous));
    }
    list(block);
  }

 private:
  struct Block {
    Address address;
    Bytes size;
    bool is_free;
  };
  using Iterator = std::list<Block>::iterator;

  void list(Iterator block) { free_.emplace(std::pair(block->size, block->address), block); }

  std::mutex mutex_;
  std::list<Block> blocks_;
  std::map<std::pair<Bytes, Address>, Iterator> free_;
  std::unordered_map<Address, Iterator> live_;
  Gauge allocated_;
};

}  // namespace vmmref::bench
