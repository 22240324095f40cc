// `stats`, from inside: allocated bytes, the limit, and the count of growths.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

bool check_figures(const Scene& scene) {
  const Snapshot& state = scene.state;
  Bytes allocated = 0;
  for (const model::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) allocated += block.is_live() ? block.size : 0;
  }
  require(allocated == state.stats.allocated_bytes.current, Invariant::stats,
          "allocated is given as {} bytes, but the live blocks have {}",
          state.stats.allocated_bytes.current, allocated);
  require(state.stats.reserved_bytes.peak <= scene.ceiling(), Invariant::stats,
          "{} bytes were reserved, which is over the limit", state.stats.reserved_bytes.peak);
  // A fault may leave an arena longer for a compaction that was under way, which is no growth.
  if (scene.before == nullptr || (scene.step.faulted && !scene.step.moves.empty())) return true;
  std::uint64_t growths = state.system_path && scene.step.placed() ? 1 : 0;
  for (std::size_t i = 0; i < state.pools.size(); ++i) {
    const std::vector<model::Pool>& old = scene.before->pools;
    if (state.pools[i].end > (i < old.size() ? old[i].end : state.pools[i].begin)) ++growths;
  }
  const std::uint64_t counted = state.stats.growths - scene.before->stats.growths;
  require(counted == growths, Invariant::stats, "{} growths were counted for {}", counted, growths);
  return true;
}

}  // namespace vmmref
