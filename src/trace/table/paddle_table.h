// Imports the table that paddle.device.cuda.allocate_record_table() writes.
#pragma once

#include <string_view>

#include "trace/progress.h"
#include "trace/trace.h"

namespace vmmref {

// `text` comes from normalize_text().

bool looks_like_paddle_table(std::string_view text);

/// Follows the rules in docs/logs.md. The table has no addresses, so every block's is 0. Throws
/// InputError, which names the line.
Trace import_paddle_table(std::string_view text, const ReadProgress& progress = {});

}  // namespace vmmref
