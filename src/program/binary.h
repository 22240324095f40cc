// A program as a fuzzer's input: any bytes at all are some well-formed program, and a small change
// to the bytes is a small change to the program. docs/programs.md has the layout.
#pragma once

#include <string>
#include <string_view>

#include "vmmref/program.h"

namespace vmmref {

/// Missing bytes read as zero.
Program from_binary(std::string_view bytes);

/// from_binary gives back normalized(program), without its `expect` lines and without what the
/// reference takes no notice of: limits, private pools and the current device.
std::string to_binary(const Program& program);

}  // namespace vmmref
