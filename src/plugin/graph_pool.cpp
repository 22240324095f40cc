#include "plugin/graph_pool.h"

#include <algorithm>

namespace vmmref::plugin {

std::optional<Address> GraphPool::take(Bytes size, Stream stream) {
  const auto best = free_.lower_bound({stream, size, 0});
  if (best == free_.end() || std::get<Stream>(*best) != stream) return std::nullopt;
  const Bytes rest = std::get<1>(*best) - size;
  const Address address = std::get<2>(*best);
  free_.erase(best);
  pieces_[address] = {size, stream};
  if (rest != 0) {
    pieces_[address + size] = {rest, stream, Piece::State::free};
    free_.insert({stream, rest, address + size});
  }
  return address;
}

void GraphPool::add(Address address, Bytes size, Stream stream) {
  chunks_[address] = size;
  pieces_[address] = {size, stream};
}

bool GraphPool::holds(Address address) const {
  const auto after = pieces_.upper_bound(address);
  if (after == pieces_.begin()) return false;
  const auto& [start, piece] = *std::prev(after);
  return address - start < piece.size && piece.is_live();
}

void GraphPool::record_stream(Address address, Stream stream) {
  Piece& piece = std::prev(pieces_.upper_bound(address))->second;
  if (stream != piece.stream) piece.state = Piece::State::shared;
}

void GraphPool::free(Address address) {
  const auto piece = std::prev(pieces_.upper_bound(address));
  Piece::State& state = piece->second.state;
  state = state == Piece::State::shared ? Piece::State::spent : Piece::State::free;
  if (state == Piece::State::spent) return;
  free_.insert(key_of(piece));
  merge_with_next(piece);
  if (piece != pieces_.begin()) merge_with_next(std::prev(piece));
}

void GraphPool::merge_with_next(Pieces::iterator piece) {
  const auto next = std::next(piece);
  if (next == pieces_.end() || chunks_.contains(next->first)) return;
  if (piece->second.state != Piece::State::free || next->second.state != Piece::State::free) return;
  free_.erase(key_of(piece));
  free_.erase(key_of(next));
  piece->second.size += next->second.size;
  pieces_.erase(next);
  free_.insert(key_of(piece));
}

std::vector<Address> GraphPool::remove_idle_chunks() {
  std::vector<Address> idle;
  for (const auto& [address, size] : chunks_) {
    const auto first = pieces_.find(address);
    const auto last = pieces_.lower_bound(address + size);
    if (std::any_of(first, last, [](const auto& each) { return each.second.is_live(); })) continue;
    for (auto piece = first; piece != last; ++piece) free_.erase(key_of(piece));
    pieces_.erase(first, last);
    idle.push_back(address);
  }
  for (const Address address : idle) chunks_.erase(address);
  return idle;
}

void GraphPool::count_free(FreeBlocks& sum) const {
  for (const auto& [stream, size, address] : free_) {
    sum.total_bytes += size;
    sum.largest_bytes = std::max(sum.largest_bytes, size);
  }
}

bool GraphPool::list_pieces(Address chunk, Bytes chunk_bytes,
                            std::vector<vmmref_block>& blocks) const {
  const auto found = chunks_.find(chunk);
  if (found == chunks_.end()) return false;
  const Address end = chunk + found->second;
  for (auto piece = pieces_.find(chunk); piece != pieces_.end() && piece->first < end; ++piece) {
    const int state = piece->second.is_live() ? VMMREF_BLOCK_LIVE : VMMREF_BLOCK_HELD;
    blocks.push_back({piece->first, piece->second.size, state});
  }
  // The allocator may have given more than was asked for.
  blocks.back().bytes += chunk + chunk_bytes - end;
  return true;
}

}  // namespace vmmref::plugin
