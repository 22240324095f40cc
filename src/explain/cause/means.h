#pragma once

#include <string_view>

#include "explain/explanation.h"

namespace vmmref {

/// What each framework offers.
struct Means {
  /// The variable with PyTorch's settings; or else a way to an allocator that joins its holes.
  std::string_view variable, other_allocator;
  std::string_view record, lift_limit,
      list_processes = "nvidia-smi --query-compute-apps=pid,name,used_memory --format=csv";
};

Means means_of(Framework framework);

}  // namespace vmmref
