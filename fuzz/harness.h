// What the fuzz targets share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "vmmref/program.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace vmmref::fuzz {

/// Each target defines this. It may refuse the input with an InputError; any other exception is a
/// finding.
void test_one(std::string_view input);

/// Prints both, and aborts so that the engine keeps the input.
[[noreturn]] void fail(std::string_view problem, std::string_view detail);

/// A message that quotes the input must not be able to drive a terminal.
void require_printable(std::string_view message);

/// Printing the program and parsing it again must give the same settings and operations.
void require_round_trip(const Program& program);

}  // namespace vmmref::fuzz
