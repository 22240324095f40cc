// Settings and error codes that are worth trying on a device of a few pages.
#pragma once

#include <array>
#include <string_view>

#include "vmmref/driver.h"

namespace vmmref {

/// The binary form stores indices into these, so entries may be added at the end and never changed.
inline constexpr std::array<std::string_view, 29> kTrialSettings{"remap:False",
                                                                 "native_compact:False",
                                                                 "segment_size_mb:4",
                                                                 "segment_size_mb:5",
                                                                 "alignment:16",
                                                                 "alignment:4KiB",
                                                                 "alignment:1MiB",
                                                                 "min_split:512",
                                                                 "min_split:1MiB",
                                                                 "min_split:2MiB",
                                                                 "growth_padding:256",
                                                                 "growth_padding:3MiB",
                                                                 "small_pool_threshold:1MiB",
                                                                 "small_pool_threshold:3MiB",
                                                                 "preallocate:2MiB",
                                                                 "preallocate:9MiB",
                                                                 "preallocate_small:1MiB",
                                                                 "address_reservation:8MiB",
                                                                 "address_reservation:15MiB",
                                                                 "address_reservation:32MiB",
                                                                 "retry_timeout_ms:10",
                                                                 "retry_timeout_ms:100",
                                                                 "limit:5MiB",
                                                                 "limit:12MiB",
                                                                 "per_process_memory_fraction:0.75",
                                                                 "system_path:True",
                                                                 "preset:paddle",
                                                                 "limit:1MiB",
                                                                 "preset:paddle-native"};

/// Likewise.
inline constexpr std::array<Result, 6> kTrialCodes{Result::out_of_memory, Result::unknown,
                                                   Result::invalid_value, Result::not_ready,
                                                   Result::not_permitted, Result::illegal_address};

}  // namespace vmmref
