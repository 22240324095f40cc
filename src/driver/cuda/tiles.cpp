#include "driver/cuda/tiles.h"

#include <algorithm>
#include <vector>

namespace vmmref::cuda {
namespace {

/// Tiles that go the same way, each behind the one before it in both source and target. So none
/// reads or writes what an earlier one has written, and none overwrites the source of a later one.
class Wave {
 public:
  Wave() { tiles_.reserve(kWaveTiles); }

  std::span<const Tile> tiles() const { return tiles_; }
  void clear() { tiles_.clear(); }

  bool accepts(const Copy& piece) const {
    if (tiles_.empty()) return true;
    const Tile& last = tiles_.back();
    return tiles_.size() < kWaveTiles && (piece.to < piece.from) == goes_down_ &&
           leads(last.from, last.bytes, piece.from, piece.bytes) &&
           leads(last.to, last.bytes, piece.to, piece.bytes);
  }

  void add(const Copy& piece) {
    goes_down_ = piece.to < piece.from;
    std::uint32_t begin = tiles_.empty() ? 0 : tiles_.back().waits_begin;
    while (begin < tiles_.size() &&
           leads(tiles_[begin].from, tiles_[begin].bytes, piece.to, piece.bytes)) {
      ++begin;
    }
    std::uint32_t end = begin;
    while (end < tiles_.size() &&
           !leads(piece.to, piece.bytes, tiles_[end].from, tiles_[end].bytes)) {
      ++end;
    }
    tiles_.push_back({piece.from, piece.to, static_cast<std::uint32_t>(piece.bytes), begin, end});
  }

 private:
  /// Whether the first range lies wholly ahead of the second, in the wave's direction.
  bool leads(Address first, Bytes first_bytes, Address second, Bytes second_bytes) const {
    return goes_down_ ? first + first_bytes <= second : second + second_bytes <= first;
  }

  std::vector<Tile> tiles_;
  bool goes_down_ = true;
};

}  // namespace

Result for_each_wave(std::span<const Copy> batch,
                     const std::function<Result(std::span<const Tile>)>& run) {
  Wave wave;
  for (const Copy& copy : batch) {
    if (copy.from == copy.to) continue;
    for (Bytes done = 0; done < copy.bytes; done += kTileBytes) {
      const Bytes bytes = std::min(kTileBytes, copy.bytes - done);
      // The leading end goes first, so that a piece overwrites only what has been read.
      const Bytes offset = copy.to < copy.from ? done : copy.bytes - done - bytes;
      const Copy piece{copy.from + offset, copy.to + offset, bytes};
      if (!wave.accepts(piece)) {
        if (const Result result = run(wave.tiles()); result != Result::success) return result;
        wave.clear();
      }
      wave.add(piece);
    }
  }
  return wave.tiles().empty() ? Result::success : run(wave.tiles());
}

}  // namespace vmmref::cuda
