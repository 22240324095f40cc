// Imports what torch.cuda.memory._snapshot() or torch.cuda.memory_snapshot() returned.
#pragma once

#include <optional>

#include "trace/document.h"
#include "trace/trace.h"

namespace vmmref {

/// Follows the rules in docs/traces.md. Without `device`, takes the one with an OOM, else the one
/// with most events, else the one with most live blocks. Throws InputError.
Trace import_torch_snapshot(const Document& document, std::optional<int> device = std::nullopt);

}  // namespace vmmref
