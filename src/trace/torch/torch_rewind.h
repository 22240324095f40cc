// Undoes a history, to learn what was live before its first entry.
#pragma once

#include "trace/torch/torch_records.h"

namespace vmmref::torch_records {

struct Rewound {
  LiveBlocks live{};
  /// The history has no free_completed although memory was reused, so free_requested must do.
  bool lacks_completions = false;
  /// Signs that recording stopped before the snapshot: blocks in the segments that cannot be older
  /// than the history's end, and blocks that the history leaves live but the segments lack.
  std::size_t later_blocks = 0;
  std::size_t vanished_blocks = 0;
};

Rewound rewind(const Device& device);

}  // namespace vmmref::torch_records
