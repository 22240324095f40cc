// The allocator's counters for one device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "vmmref/driver.h"

namespace vmmref {

struct Gauge {
  Bytes current = 0;
  Bytes peak = 0;

  void add(Bytes bytes) {
    current += bytes;
    peak = std::max(peak, current);
  }
  bool operator==(const Gauge&) const = default;
};

struct Stats {
  /// What live blocks were asked for as.
  Gauge requested_bytes;
  /// Their sizes, after alignment and with remainders too small to split off.
  Gauge allocated_bytes;
  /// Physical memory held. The peak includes pages that a failed request held for a moment.
  Gauge reserved_bytes;
  /// Times that an arena grew; on the system path, successful calls of cuMemAlloc.
  std::uint64_t growths = 0;
  /// Times that pages were mapped at another address, and their size.
  std::uint64_t remaps = 0;
  Bytes remapped_bytes = 0;
  /// Compactions that moved a block, and the size of the blocks moved.
  std::uint64_t compactions = 0;
  Bytes moved_bytes = 0;
  /// Fresh attempts after the OOM callback or a wait for other threads.
  std::uint64_t retries = 0;

  bool operator==(const Stats&) const = default;
};

/// The peaks in Paddle's format: "[Memory Usage (MB)] gpu 0 : Reserved = 22, Allocated = 10.5".
std::string usage_line(int device, const Stats& stats, bool in_mb);

}  // namespace vmmref
