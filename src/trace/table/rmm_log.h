// Imports the CSV that RMM's logging_resource_adaptor writes.
#pragma once

#include <string_view>

#include "trace/progress.h"
#include "trace/trace.h"

namespace vmmref {

// `text` comes from normalize_text().

bool looks_like_rmm_log(std::string_view text);

/// Follows the rules in docs/logs.md. Throws InputError, which names the line.
Trace import_rmm_log(std::string_view text, const ReadProgress& progress = {});

}  // namespace vmmref
