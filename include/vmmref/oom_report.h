// Why a request failed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "vmmref/driver.h"

namespace vmmref {

/// Describes the device after the last attempt.
struct OomReport {
  enum class Cause {
    /// The driver had no more memory to give.
    device_full,
    /// Live blocks and the request come to no more than the allocator could get, yet did not fit.
    fragmentation,
    limit,
    address_space,
  };
  /// Finished frees are always reaped, and pending ones waited for.
  struct Tried {
    bool remap = false;
    bool compaction = false;
    bool callback = false;
    std::uint64_t waited_ms = 0;
  };

  Cause cause = Cause::device_full;
  int device = 0;
  Bytes request_bytes = 0;
  Bytes allocated_bytes = 0;
  /// The part of allocated_bytes that compaction cannot move.
  Bytes pinned_bytes = 0;
  Bytes reserved_bytes = 0;
  /// Freed, with work on it that is not known to have finished.
  Bytes pending_bytes = 0;
  /// The free blocks of the request's pool, backed or not: their sum, and the largest.
  Bytes total_free_bytes = 0;
  Bytes max_free_bytes = 0;
  /// The part of total_free_bytes that has physical memory.
  Bytes backed_free_bytes = 0;
  /// Unset if the driver would not say.
  std::optional<Bytes> device_free_bytes{};
  Bytes device_total_bytes = 0;
  std::optional<Bytes> limit_bytes{};
  /// 0 on the system path.
  Bytes page_bytes = 0;
  Tried tried{};
};

/// "device-full", "fragmentation", "limit" or "address-space".
std::string_view name_of(OomReport::Cause cause);
/// Several lines: the figures, what was tried, the cause and advice.
std::string to_text(const OomReport& report);

}  // namespace vmmref
