// A RunResult as bytes, for the way from a child process to its parent. Not a file format.
#pragma once

#include <string>
#include <string_view>

#include "oracle/run_result.h"

namespace vmmref {

/// Leaves out the calls, which travel by shared memory.
std::string pack(RunResult result);
RunResult unpack(std::string_view bytes);

}  // namespace vmmref
