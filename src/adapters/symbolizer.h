#pragma once

#include "oracle/search/diagnosis.h"

namespace vmmref {

/// Asks binutils' addr2line, and remembers its answers. If that cannot be run, it says so once on
/// standard error, and frames have only their library and offset.
Symbolizer addr2line_symbolizer();

}  // namespace vmmref
