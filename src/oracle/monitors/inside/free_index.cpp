// `free-index`: the index lists the blocks that are not live, each once and in order.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

bool check_free_index(const Scene& scene) {
  if (scene.state.system_path) return false;
  for (const Snapshot::Pool& pool : scene.state.pools) {
    for (std::size_t i = 0; i < pool.index.size(); ++i) {
      const Snapshot::IndexEntry& entry = pool.index[i];
      const auto block =
          std::partition_point(pool.blocks.begin(), pool.blocks.end(),
                               [&](const Block& b) { return b.offset < entry.offset; });
      const bool matches =
          block != pool.blocks.end() && block->offset == entry.offset && !block->is_live() &&
          block->size == entry.size && block->state == entry.state &&
          entry.stream == (block->state == Block::State::pending ? block->stream : Stream::legacy);
      require(matches, Invariant::free_index,
              "the index lists {} bytes at {}, and there is no such free block", entry.size,
              entry.offset);
      require(i == 0 || pool.index[i - 1] < entry, Invariant::free_index,
              "the entry for the block at {} is out of order", entry.offset);
    }
    const auto unused = std::count_if(pool.blocks.begin(), pool.blocks.end(),
                                      [](const Block& block) { return !block.is_live(); });
    require(pool.index.size() == static_cast<std::size_t>(unused), Invariant::free_index,
            "the index has {} entries for {} free blocks", pool.index.size(), unused);
  }
  return true;
}

}  // namespace vmmref
