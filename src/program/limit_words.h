// The limits that are on or off.
#pragma once

#include <array>
#include <string_view>

#include "vmmref/program.h"

namespace vmmref {

struct LimitWord {
  std::string_view word;
  bool Limits::*member;
  /// In the binary form. Stored inputs depend on it, so a new limit takes the next number.
  unsigned bit;
};

inline constexpr auto kLimitWords = std::to_array<LimitWord>({
    {"one-stream", &Limits::one_stream, 0},
    {"one-device", &Limits::one_device, 1},
    {"lifo", &Limits::lifo, 2},
    {"sync-before-free", &Limits::sync_before_free, 3},
    {"abort-on-oom", &Limits::abort_on_oom, 4},
    {"strict", &Limits::strict, 5},
    {"no-zero-size", &Limits::no_zero_size, 6},
    {"abort-on-error", &Limits::abort_on_error, 7},
});

}  // namespace vmmref
