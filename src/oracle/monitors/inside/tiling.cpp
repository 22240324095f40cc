// `tiling`: the blocks cover each arena, with no gap and no overlap.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

bool check_tiling(const Scene& scene) {
  const Snapshot& state = scene.state;
  if (state.system_path) return false;
  Bytes previous_limit = 0;
  for (const Snapshot::Pool& pool : state.pools) {
    require(pool.begin == previous_limit && pool.end <= pool.limit &&
                pool.begin % state.page_bytes == 0 && pool.end % state.page_bytes == 0,
            Invariant::tiling, "the arena [{}, {}) is not whole pages within its room", pool.begin,
            pool.end);
    Bytes at = pool.begin;
    for (const Block& block : pool.blocks) {
      require(block.offset == at, Invariant::tiling,
              "a block starts at {}, after one that ends at {}", block.offset, at);
      require(block.size != 0 && block.size % scene.config.alignment_bytes == 0 && block.end() > at,
              Invariant::tiling, "the block at {} has a size of {}", block.offset, block.size);
      at = block.end();
    }
    require(at == pool.end, Invariant::tiling, "the blocks end at {}, and the arena at {}", at,
            pool.end);
    previous_limit = pool.limit;
  }
  return true;
}

}  // namespace vmmref
