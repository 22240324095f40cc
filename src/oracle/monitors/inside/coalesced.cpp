// `coalesced`: no two neighbours could be one.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

bool check_coalesced(const Scene& scene) {
  for (const Snapshot::Pool& pool : scene.state.pools) {
    for (std::size_t i = 1; i < pool.blocks.size(); ++i) {
      const Block& a = pool.blocks[i - 1];
      const Block& b = pool.blocks[i];
      const bool rivals = a.state == Block::State::pending && b.state == Block::State::pending &&
                          a.stream != b.stream;
      require(!a.is_free() || !b.is_free() || rivals, Invariant::coalesced,
              "the free blocks at {} and {} should be one", a.offset, b.offset);
    }
  }
  return true;
}

}  // namespace vmmref
