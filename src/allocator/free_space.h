#pragma once

#include "vmmref/oom_report.h"
#include "vmmref/snapshot.h"

namespace vmmref {

/// The figures of an OOM report that follow from the block list. They are counted afresh each time,
/// so they cannot be stale.
OomReport measure_free_space(const Snapshot& snapshot, bool small_pool);

}  // namespace vmmref
