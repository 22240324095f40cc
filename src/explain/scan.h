#pragma once

#include <functional>
#include <optional>

#include "vmmref/driver.h"

namespace vmmref {

struct Scan {
  /// Nothing smaller can work.
  Bytes least_bytes = 0;
  /// Where to start. It is raised until it works.
  Bytes ample_bytes = 0;
  /// Only multiples of this are tried.
  Bytes unit_bytes = 0;
  std::uint64_t steps = 0;
};

/// The size from which on every size that was tried works. More memory can make an allocator fail,
/// so this goes down in even steps to the first failure, and then through that last step in finer
/// ones. Unset if no device is large enough.
std::optional<Bytes> scan_down(const Scan& scan, const std::function<bool(Bytes)>& works);

}  // namespace vmmref
