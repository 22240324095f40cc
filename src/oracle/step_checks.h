// The inside invariants that judge a step. Each function throws Violation.
#pragma once

#include <vector>

#include "oracle/scene.h"

namespace vmmref {

/// `best-fit`: the blocks are what the naive model makes of those before the step. All that the
/// model takes from the allocator is how far the streams have come and where compaction put blocks;
/// the first is judged by `ordered`, and the second here. `pools` is scratch space.
void check_placement(const Snapshot& before, const Scene& scene, std::vector<model::Pool>& pools);

/// `best-fit`: no block could have slid further. Not for a step that met a fault.
void check_compacted(const std::vector<model::Pool>& pools, const Scene& scene);

/// `terminates`: the hot path calls no driver, and a roomy device is never waited for.
void check_effort(const Snapshot& before, const Scene& scene);

/// `no-leak` and `stats`: what a step must have given back, and the limit.
void check_holdings(const Snapshot& before, const Scene& scene);

/// `honest-oom`, for a request that failed with no fault.
void check_promise(const Scene& scene);

/// `oom-report`.
void check_report(const OomReport& report, const Scene& scene, Bytes device_free_bytes);

}  // namespace vmmref
