#pragma once

#include <algorithm>
#include <optional>

#include "oracle/model.h"
#include "oracle/shadow.h"
#include "vmmref/mock_driver.h"

namespace vmmref {

/// The reference just after a step, and what follows from its settings and the driver's state.
struct Scene {
  const Step& step;
  const Snapshot& state;
  const Config& config;
  const MockDriver& mock;
  Bytes total_bytes = 0;

  model::Rules rules() const { return {config, state.page_bytes}; }
  std::size_t pool_count() const { return config.small_pool_threshold_bytes == 0 ? 1 : 2; }
  std::size_t request_pool() const { return model::pool_for(config, step.request.bytes); }
  Bytes request_size() const { return model::rounded(step.request.bytes, config.alignment_bytes); }

  std::optional<Bytes> limit_bytes() const {
    const double fraction = config.per_process_memory_fraction;
    const auto share = static_cast<Bytes>(static_cast<double>(total_bytes) * fraction);
    if (config.limit_bytes == 0) return fraction == 1 ? std::nullopt : std::optional(share);
    return fraction == 1 ? config.limit_bytes : std::min(config.limit_bytes, share);
  }

  /// The pages that the allocator holds or could create.
  std::uint64_t obtainable_pages() const {
    const Bytes bytes = mock.ledger(step.device()).held_bytes + mock.creatable_bytes(step.device());
    return std::min(bytes, limit_bytes().value_or(bytes)) / state.page_bytes;
  }

  /// Whether compaction may have had no room to map blocks at the arena's tail.
  bool is_short_of_addresses(const model::Pool& pool) const {
    return pool.limit - pool.end <
           model::pages_touched({pool}, state.page_bytes, 0, 0) * state.page_bytes;
  }
};

}  // namespace vmmref
