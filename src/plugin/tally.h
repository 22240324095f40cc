#pragma once

#include <mutex>
#include <unordered_set>

#include "vmmref/allocator.h"

namespace vmmref::plugin {

/// One device's tensors, counted as PyTorch counts them. To the allocator, all of a graph's pool is
/// allocated, and a block that waits for another stream is not. Thread-safe.
class Tally {
 public:
  struct Figures {
    /// `active` is `allocated` and the freed blocks that still wait for another stream.
    Gauge requested, allocated, active;
    std::uint64_t ooms = 0;
  };

  Tally(Allocator& allocator, int device, Bytes alignment_bytes)
      : allocator_(allocator), device_(device), alignment_(alignment_bytes) {}

  // These two come after the allocator's call, and give what is now allocated.
  Bytes add(Bytes bytes);
  Bytes remove(Address address, Bytes bytes);
  void note_other_stream(Address address);
  void note_oom();
  void reset_peaks();
  Figures figures();

 private:
  void update_active();

  Allocator& allocator_;
  const int device_;
  const Bytes alignment_;
  std::mutex mutex_;
  Figures figures_;
  std::unordered_set<Address> on_other_streams_;
  /// Never less than the truth. To know that takes a walk over all blocks.
  Bytes waiting_bytes_ = 0;
  Snapshot snapshot_;
};

}  // namespace vmmref::plugin
