#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "allocator/context.h"
#include "vmmref/allocator.h"

namespace vmmref {

/// A live block and its address.
struct Placed {
  Address address = 0;
  Block* block = nullptr;
};

/// Passes a live block that is on the stream to the legacy stream, and strikes the stream from its
/// others.
inline void disown_stream(Block& block, Stream stream) {
  if (block.stream == stream) block.stream = Stream::legacy;
  std::erase(block.other_streams, stream);
  std::erase(block.other_streams, block.stream);
}

/// Where one device's blocks come from: the pool, or the system path. A heap makes single attempts.
/// Retry, the limit's value, statistics and the report are its caller's, so both paths get the
/// same. Only the first group of functions has anything to do on the system path.
class Heap {
 public:
  virtual ~Heap() = default;

  /// One attempt, which waits for nothing. The caller fills in the block's owner.
  virtual Outcome take(const Request& request, Placed& placed) = 0;
  /// The live block that holds the address, if any.
  virtual Placed find(Address address) = 0;
  virtual void free(const Placed& placed) = 0;
  /// The stream has been waited for, and is about to be destroyed.
  virtual void retire(Stream stream) = 0;
  /// Gives back what earlier calls left over.
  virtual Outcome tidy() = 0;
  /// Calls `script` with a heap that behaves as this one would, and undoes what it took.
  virtual Outcome rehearse(const std::function<Outcome(Heap&)>& script) = 0;
  /// Gives back everything. No work may be pending.
  virtual void close() = 0;
  virtual void describe(Snapshot& snapshot) const = 0;

  /// An attempt that makes no driver call.
  virtual Placed take_cached(const Request& /*request*/) { return {}; }
  /// Learns, without waiting, which frees have finished.
  virtual void reap() {}
  /// The streams that have unfinished frees. The caller waits for them, and hands the list back.
  virtual std::vector<Snapshot::Progress> unfinished() const { return {}; }
  virtual void finish(const std::vector<Snapshot::Progress>& /*streams*/) {}
  /// No free may be pending.
  virtual Outcome compact(std::vector<Move>& /*moves*/) { return {}; }
  virtual Outcome trim() { return tidy(); }
};

/// The context must outlive the heap.
std::unique_ptr<Heap> make_pool_heap(Context& context);
std::unique_ptr<Heap> make_system_heap(Context& context);

}  // namespace vmmref
