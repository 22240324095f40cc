#include "allocator/free_space.h"

#include <algorithm>

namespace vmmref {
namespace {

Bytes backed_part(const Block& block, const std::vector<Snapshot::Run>& backed) {
  auto run = std::partition_point(backed.begin(), backed.end(),
                                  [&](const Snapshot::Run& r) { return r.end <= block.offset; });
  Bytes bytes = 0;
  for (; run != backed.end() && run->begin < block.end(); ++run) {
    bytes += std::min(run->end, block.end()) - std::max(run->begin, block.offset);
  }
  return bytes;
}

}  // namespace

OomReport measure_free_space(const Snapshot& snapshot, bool small_pool) {
  OomReport report;
  report.allocated_bytes = snapshot.stats.allocated_bytes.current;
  report.reserved_bytes = snapshot.stats.reserved_bytes.current;
  report.page_bytes = snapshot.page_bytes;
  for (const Snapshot::Pool& pool : snapshot.pools) {
    const bool is_requests_pool = small_pool == (&pool != &snapshot.pools.front());
    for (const Block& block : pool.blocks) {
      if (block.is_live()) {
        if (!block.can_move()) report.pinned_bytes += block.size;
        continue;
      }
      if (block.state != Block::State::clean) report.pending_bytes += block.size;
      if (!block.is_free() || !is_requests_pool) continue;
      report.total_free_bytes += block.size;
      report.max_free_bytes = std::max(report.max_free_bytes, block.size);
      report.backed_free_bytes += backed_part(block, snapshot.backed);
    }
  }
  return report;
}

}  // namespace vmmref
