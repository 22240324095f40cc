#include "explain/scan.h"

#include "allocator/pages.h"
#include "vmmref/program.h"

namespace vmmref {

std::optional<Bytes> scan_down(const Scan& scan, const std::function<bool(Bytes)>& works) {
  constexpr std::uint64_t kFinerSteps = 4;
  const Bytes unit = scan.unit_bytes;
  if (scan.least_bytes == 0) return 0;
  Bytes bad = round_up(scan.least_bytes, unit) - unit;
  Bytes good = round_up(std::max(scan.ample_bytes, scan.least_bytes), unit);
  for (; good <= kMaxCapacityBytes && !works(good); good = round_up(good + good / 8, unit))
    bad = good;
  if (good > kMaxCapacityBytes) return std::nullopt;

  for (std::uint64_t steps = scan.steps; good - bad > unit; steps = kFinerSteps) {
    const Bytes step = round_up((good - bad) / steps, unit);
    while (good - bad > step) {
      const Bytes size = good - step;
      (works(size) ? good : bad) = size;
    }
  }
  return good;
}

}  // namespace vmmref
