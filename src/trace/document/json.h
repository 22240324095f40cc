// Reads JSON as plain data.
#pragma once

#include <string>
#include <string_view>

#include "trace/document/document.h"
#include "trace/progress.h"

namespace vmmref {

/// Whether the text starts like an object, or like a list of anything but scalars.
bool looks_like_json(std::string_view text);

/// Reads UTF-8, and also the NaN and Infinity that Python writes, which both become a NaN. A number
/// such as 1024.0 is whole if a double holds it exactly. Throws InputError, which names the line,
/// for broken JSON or for passing Document's limits.
Document read_json(std::string text, const ReadProgress& progress = {});

}  // namespace vmmref
