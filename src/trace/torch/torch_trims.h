// Tells the user's empty_cache() from the allocator's own releases, which PyTorch records alike.
#pragma once

#include <vector>

#include "trace/torch/torch_records.h"

namespace vmmref::torch_records {

/// By entry of the device's history: whether it starts a burst of releases that is a trim.
std::vector<bool> find_trims(const Device& device, bool collects_garbage);

}  // namespace vmmref::torch_records
