// The layout of inputs that have no marker. It is only read, and it never changes.
#pragma once

#include <string_view>

#include "vmmref/program.h"

namespace vmmref::wire {

Program read_unmarked(std::string_view bytes);

}  // namespace vmmref::wire
