// The JSON that PyTorch's profiler writes with profile_memory=True.
#pragma once

#include "trace/document/document.h"
#include "trace/trace.h"

namespace vmmref {

bool is_torch_profile(const Document& document);
/// As import_torch_snapshot. It has no segments, streams or stacks, and its sizes are rounded.
std::vector<Trace> import_torch_profile(const Document& document, std::optional<int> device);

}  // namespace vmmref
