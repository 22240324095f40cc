#include "allocator/free_index.h"

#include <bit>

namespace vmmref {
namespace {

/// Four bins for each power of two. A larger size is never in an earlier bin.
std::size_t bin_of(Bytes size) {
  const int shift = 61 - std::countl_zero(size | 4);
  return static_cast<std::size_t>(4 * shift) + (size >> shift);
}

std::uint64_t bit_of(std::size_t bin) { return std::uint64_t{1} << bin % 64; }

}  // namespace

std::size_t FreeIndex::Shelf::next_used(std::size_t bin) const {
  for (; bin < kBins; bin = (bin | 63) + 1) {
    if (const std::uint64_t rest = used[bin / 64] >> bin % 64) return bin + std::countr_zero(rest);
  }
  return kBins;
}

std::size_t FreeIndex::Shelf::last_used(std::size_t bin) const {
  for (; bin-- != 0; bin -= bin % 64) {
    if (const std::uint64_t rest = used[bin / 64] << (63 - bin % 64))
      return bin - std::countl_zero(rest);
  }
  return kBins;
}

const FreeIndex::Bin::value_type* FreeIndex::Shelf::best_fit(Bytes size) const {
  const std::size_t own = bin_of(size);
  const Bin& bin = (*this)[own];
  if (const auto entry = bin.lower_bound({size, 0}); entry != bin.end()) return &*entry;
  const std::size_t larger = next_used(own + 1);
  return larger == kBins ? nullptr : &*(*this)[larger].begin();
}

template <class Visit>
void FreeIndex::Shelf::for_each(Visit&& visit) const {
  for (std::size_t bin = next_used(0); bin != kBins; bin = next_used(bin + 1)) {
    for (const Bin::value_type& entry : (*this)[bin]) visit(entry);
  }
}

FreeIndex::Shelf& FreeIndex::shelf_of(const Block& block) {
  if (block.state == Block::State::pending) return pending_[block.stream];
  return block.state == Block::State::clean ? clean_ : held_;
}

void FreeIndex::add(Blocks::iterator block) {
  Shelf& shelf = shelf_of(block->second);
  const Bin::key_type key(block->second.size, block->first);
  const std::size_t index = bin_of(key.first);
  if (shelf.places[index] == 0) {
    shelf.places[index] = static_cast<std::uint8_t>(shelf.bins.size());
    shelf.bins.emplace_back();
  }
  Bin& bin = shelf.bins[shelf.places[index]];
  spares_.insert(bin, bin.lower_bound(key), key)->second = block;
  shelf.used[index / 64] |= bit_of(index);
}

void FreeIndex::remove(const Block& block) {
  Shelf& shelf = shelf_of(block);
  const std::size_t index = bin_of(block.size);
  Bin& bin = shelf.bins[shelf.places[index]];
  if (const auto entry = bin.find({block.size, block.offset}); entry != bin.end())
    spares_.erase(bin, entry);
  if (bin.empty()) shelf.used[index / 64] &= ~bit_of(index);
}

const Blocks::iterator* FreeIndex::best_fit(Bytes size, Stream stream) const {
  const Bin::value_type* best = clean_.best_fit(size);
  if (const auto own = pending_.find(stream); own != pending_.end()) {
    const Bin::value_type* rival = own->second.best_fit(size);
    if (best == nullptr || (rival != nullptr && rival->first < best->first)) best = rival;
  }
  return best == nullptr ? nullptr : &best->second;
}

std::vector<Blocks::iterator> FreeIndex::unsettled() const {
  std::vector<Blocks::iterator> blocks;
  const auto note = [&](const Bin::value_type& entry) { blocks.push_back(entry.second); };
  for (const auto& [stream, shelf] : pending_) shelf.for_each(note);
  held_.for_each(note);
  return blocks;
}

void FreeIndex::describe(std::vector<Snapshot::IndexEntry>& entries) const {
  const auto list = [&](const Shelf& shelf, Block::State state, Stream stream) {
    shelf.for_each([&](const Bin::value_type& entry) {
      entries.push_back({state, stream, entry.first.first, entry.first.second});
    });
  };
  entries.clear();
  list(clean_, Block::State::clean, Stream::legacy);
  for (const auto& [stream, shelf] : pending_) list(shelf, Block::State::pending, stream);
  list(held_, Block::State::held, Stream::legacy);
}

}  // namespace vmmref
