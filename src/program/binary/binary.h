// A program as a fuzzer's input: any bytes at all are some well-formed program, and a small change
// to the bytes is a small change to the program. docs/programs.md has the layout.
#pragma once

#include <string>
#include <string_view>

#include "vmmref/program.h"

namespace vmmref {

/// What to_binary starts with: a fixed text, then how many codes this version knows.
std::string binary_marker();

/// Missing bytes read as zero. Bytes without a marker are read in the unmarked layout, and those
/// whose marker counts more codes than this version knows are an empty program.
Program from_binary(std::string_view bytes);

/// from_binary gives back without_expectations(program), less its limits, its claims and
/// the operations that have no code.
std::string to_binary(const Program& program);

}  // namespace vmmref
