// Gets the bytes of an input file, whatever its format.
#pragma once

#include <string>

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

/// Reads a file, or standard input for "-", and decompresses it if it is gzip. Never empty.
/// Throws InputError, which names the file.
std::string read_input(const std::string& path, const InputLimits& limits = {});

/// The bytes as they are, even none.
std::string read_raw_input(const std::string& path);

/// Decompresses all members of a gzip file, and returns anything else as it is. Throws InputError.
std::string gunzip_if_needed(std::string bytes, const InputLimits& limits = {});

}  // namespace vmmref
