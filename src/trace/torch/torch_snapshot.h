// Imports what torch.cuda.memory._snapshot() or torch.cuda.memory_snapshot() returned.
#pragma once

#include <optional>

#include "trace/document/document.h"
#include "trace/trace.h"

namespace vmmref {

/// Follows the rules in docs/traces.md. Gives `device`; or else each device with an OOM, in the
/// order of put_fatal_first, or else the busiest. Never none. Throws InputError.
std::vector<Trace> import_torch_snapshot(const Document& document,
                                         std::optional<int> device = std::nullopt);

}  // namespace vmmref
