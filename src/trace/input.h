// Gets the bytes of an input file, whatever its format.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "vmmref/driver.h"

namespace vmmref {

struct InputLimits {
  /// Of the file, and of what it decompresses to.
  Bytes max_bytes = 16 * GiB;
  /// At no point may gzip's output exceed `grace_bytes` plus `max_ratio` times its input so far.
  /// This stops a bomb long before `max_bytes`: snapshots shrink about 15-fold, zeros 1000-fold.
  Bytes grace_bytes = 128 * MiB;
  Bytes max_ratio = 256;
};

using Sink = std::function<void(std::string_view piece)>;
/// Sees the start of the contents once a MiB of them is there. By throwing an InputError, it
/// refuses a wrong file before the rest is read. If it returns a sink, that gets all of the
/// contents and none is kept. May be empty.
using HeadCheck = std::function<Sink(std::string_view head)>;

/// Reads a file, or standard input for "-", and decompresses it if it is gzip. Empty only if a sink
/// has taken it. Throws InputError, which names the file.
std::string read_input(const std::string& path, const InputLimits& limits = {},
                       const HeadCheck& check_head = {});

/// The bytes as they are, even none.
std::string read_raw_input(const std::string& path);

bool is_gzip(std::string_view bytes);

/// Decompresses all members of a gzip file, and returns anything else as it is. Throws InputError.
std::string gunzip_if_needed(std::string bytes, const InputLimits& limits = {});

}  // namespace vmmref
