// Reads Python's pickle format as data. Nothing here can import, call or construct anything.
#pragma once

#include <string_view>

#include "trace/document/document.h"
#include "trace/progress.h"

namespace vmmref {

/// Judges by the first bytes. Also true for the zip archive that torch.save writes, so that
/// read_pickle gets to explain that mistake.
bool looks_like_pickle(std::string_view bytes);

/// Reads protocols 0 to 5. Tuples and sets become lists, and bytes become strings. Throws
/// InputError for a pickle that is broken, that holds more than plain data, or that passes
/// Document's limits. The document does not refer to `bytes`.
Document read_pickle(std::string_view bytes, const ReadProgress& progress = {});

}  // namespace vmmref
