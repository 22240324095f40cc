// The allocator's settings. docs/allocator.md lists the keys of the string form.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "vmmref/status.h"

namespace vmmref {

struct Config {
  /// The size of a page, rounded up to the driver's granularity.
  std::uint64_t segment_size_mb = 2;
  /// When the device is full: whether idle pages are mapped elsewhere, and movable blocks slid
  /// down.
  bool remap = true;
  bool native_compact = true;
  /// One cuMemAlloc for each request, and no pool. A device without VMM gets this regardless.
  bool system_path = false;

  Bytes alignment_bytes = 256;
  /// A free block is split only if at least this much would remain.
  Bytes min_split_bytes = 0;
  /// Added to each growth before it is rounded up to pages.
  Bytes growth_padding_bytes = 0;
  /// Smaller requests go to a pool of their own.
  Bytes small_pool_threshold_bytes = 0;
  /// Each pool grows by this much when its device is opened, if the device has room.
  Bytes preallocate_bytes = 0;
  Bytes preallocate_small_bytes = 0;
  /// For each pool. 0 means 16 times the device's memory, and at least 1 TiB.
  Bytes address_reservation_bytes = 0;

  /// How long a request that does not fit waits for other threads to free.
  std::uint64_t retry_timeout_ms = 0;
  /// Reserved bytes on each device stay within both of these. A limit of 0 is none.
  Bytes limit_bytes = 0;
  double per_process_memory_fraction = 1.0;

  /// Whether the allocator prints its peaks when it is destroyed, and whether in MB or in bytes.
  bool usage_log = false;
  bool usage_log_mb = true;

  /// Paddle's ways: the rounded size chooses the pool. With remap off, a growth gets all of its
  /// pages or fails; and with native_compact on as well, it is by the whole request, or else, once
  /// that pool alone is compacted, by what the free tail lacks.
  bool paddle_rules = false;

  bool operator==(const Config&) const = default;
};

/// Applies "key:value,key:value" over `base`. A preset applies first, wherever it stands.
Expected<Config> parse_config(std::string_view text, const Config& base = {});
/// The defaults, with VMMREF_ALLOC_CONF applied.
Expected<Config> config_from_environment();
/// Whether each field is within its range.
Status validate(const Config& config);
/// The settings that differ from the defaults, as parse_config reads them.
std::string to_text(const Config& config);

}  // namespace vmmref
