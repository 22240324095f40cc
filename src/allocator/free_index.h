#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "allocator/spare_nodes.h"
#include "vmmref/snapshot.h"

namespace vmmref {

/// An arena's blocks, by offset.
using Blocks = std::map<Bytes, Block>;

/// The blocks that are not live, in order of state, stream, size and offset.
///
/// That order is cut into a shelf for each state and stream, and each shelf into bins by size. The
/// cuts change no answer. They only keep each tree small.
///
/// Invariant: a bin's bit is set exactly if the bin has an entry.
class FreeIndex {
 public:
  /// A block must not change while it is listed.
  void add(Blocks::iterator block);
  /// Does nothing if the block is not listed.
  void remove(const Block& block);

  /// The smallest block of at least this size that the stream may use, and the lowest of those.
  const Blocks::iterator* best_fit(Bytes size, Stream stream) const;
  /// The blocks that are pending or held.
  std::vector<Blocks::iterator> unsettled() const;
  /// Gives back the host memory that served a stream, none of whose blocks may be pending.
  void forget(Stream stream) { pending_.erase(stream); }
  void describe(std::vector<Snapshot::IndexEntry>& entries) const;

  /// Calls `visit(block)` with each clean block, largest first, while it says true.
  template <class Visit>
  void for_each_clean(Visit&& visit) const {
    for (std::size_t bin = clean_.last_used(kBins); bin != kBins; bin = clean_.last_used(bin)) {
      for (auto entry = clean_[bin].end(); entry != clean_[bin].begin();) {
        if (!visit((--entry)->second->second)) return;
      }
    }
  }

 private:
  /// By size and offset.
  using Bin = std::map<std::pair<Bytes, Bytes>, Blocks::iterator>;
  static constexpr std::size_t kBins = 256;

  struct Shelf {
    const Bin& operator[](std::size_t bin) const { return bins[places[bin]]; }
    /// The first bin from this one on that has an entry, or kBins.
    std::size_t next_used(std::size_t bin) const;
    /// The last bin before this one that has an entry, or kBins.
    std::size_t last_used(std::size_t bin) const;
    const Bin::value_type* best_fit(Bytes size) const;
    template <class Visit>
    void for_each(Visit&& visit) const;

    std::array<std::uint64_t, kBins / 64> used{};
    /// Few bins are ever needed. The others share the first, which stays empty.
    std::array<std::uint8_t, kBins> places{};
    std::vector<Bin> bins = std::vector<Bin>(1);
  };

  Shelf& shelf_of(const Block& block);

  Shelf clean_;
  /// A shelf stays when it is empty, since its stream is likely to free again.
  std::map<Stream, Shelf> pending_;
  Shelf held_;
  SpareNodes<Bin> spares_;
};

}  // namespace vmmref
