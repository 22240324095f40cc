#pragma once

#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "vmmref/driver.h"
#include "vmmref/subject.h"

namespace vmmref::plugin {

/// The sum of some free blocks, and the largest.
struct FreeBlocks {
  Bytes total_bytes = 0;
  Bytes largest_bytes = 0;
};

/// The memory of the graphs that share a private pool. A graph writes to its blocks at every
/// replay, freed or not, so they are cut from chunks that stay live in the allocator. A freed block
/// is reused only in this pool and on its own stream, where the graph itself keeps the order.
///
/// Invariant: pieces tile the chunks, and `free_` lists the free ones, no two of which touch in one
/// chunk.
class GraphPool {
 public:
  /// Best fit among the stream's free pieces.
  std::optional<Address> take(Bytes size, Stream stream);
  /// Adds a chunk that is one live block.
  void add(Address address, Bytes size, Stream stream);
  /// Whether the address lies in a live block.
  bool holds(Address address) const;
  /// A block that is used on a second stream is not reused: no event can be asked in a capture.
  void record_stream(Address address, Stream stream);
  void free(Address address);

  /// Removes the chunks that have no live block, and gives their addresses.
  std::vector<Address> remove_idle_chunks();
  /// Adds the free pieces to `sum`.
  void count_free(FreeBlocks& sum) const;
  /// Adds the pieces of the chunk that starts here, if it is this pool's, and says whether it is.
  /// To other requests than the pool's, those that are not live are held.
  bool list_pieces(Address chunk, Bytes chunk_bytes, std::vector<vmmref_block>& blocks) const;
  bool empty() const { return chunks_.empty(); }

 private:
  struct Piece {
    enum class State : std::uint8_t { live, shared, free, spent };
    Bytes size = 0;
    Stream stream = Stream::legacy;
    State state = State::live;

    bool is_live() const { return state == State::live || state == State::shared; }
  };
  using Pieces = std::map<Address, Piece>;
  using Key = std::tuple<Stream, Bytes, Address>;

  static Key key_of(Pieces::iterator at) { return {at->second.stream, at->second.size, at->first}; }
  void merge_with_next(Pieces::iterator piece);

  std::map<Address, Bytes> chunks_;
  Pieces pieces_;
  std::set<Key> free_;
};

}  // namespace vmmref::plugin
