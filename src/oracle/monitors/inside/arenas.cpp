// `tiling`, `coalesced` and `free-index`: the checks that any allocator gets, on each arena of a
// snapshot, and what the reference promises beyond them.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {
namespace {

/// The reference's index lists held blocks too, so they count as free here.
block_list::Layout layout_of(const Snapshot::Pool& pool) {
  block_list::Layout layout;
  layout.blocks.reserve(pool.blocks.size());
  std::uint64_t group = 0;
  const Block* last = nullptr;
  for (const Block& block : pool.blocks) {
    // A new group starts wherever no stream could use both neighbours.
    const bool shares = last != nullptr && last->is_free() && block.is_free() &&
                        (last->state != block.state || block.state == Block::State::clean ||
                         last->stream == block.stream);
    const auto state = block.is_live() ? block_list::State::live : block_list::State::free;
    layout.blocks.push_back({block.offset, block.size, state, shares ? group : ++group});
    last = &block;
  }
  return layout;
}

}  // namespace

bool check_tiling(const Scene& scene) {
  const Snapshot& state = scene.state;
  if (state.system_path) return false;
  Bytes previous_limit = 0;
  for (const Snapshot::Pool& pool : state.pools) {
    require(pool.begin == std::exchange(previous_limit, pool.limit) && pool.end <= pool.limit &&
                pool.begin % state.page_bytes == 0 && pool.end % state.page_bytes == 0,
            Invariant::tiling, "the arena [{}, {}) is not whole pages within its room", pool.begin,
            pool.end);
    for (const Block& block : pool.blocks) {
      require(block.size % scene.config.alignment_bytes == 0, Invariant::tiling,
              "the block at {} has a size of {}", block.offset, block.size);
    }
    block_list::Layout layout = layout_of(pool);
    layout.segments.emplace().push_back({pool.begin, pool.end - pool.begin});
    require_no(block_list::check_tiling(layout), Invariant::tiling);
  }
  return true;
}

bool check_coalesced(const Scene& scene) {
  for (const Snapshot::Pool& pool : scene.state.pools)
    require_no(block_list::check_coalesced(layout_of(pool)), Invariant::coalesced);
  return true;
}

bool check_free_index(const Scene& scene) {
  if (scene.state.system_path) return false;
  for (const Snapshot::Pool& pool : scene.state.pools) {
    block_list::Layout layout = layout_of(pool);
    layout.index.emplace().reserve(pool.index.size());
    for (const auto& entry : pool.index) layout.index->push_back({entry.offset, entry.size});
    require_no(block_list::check_free_index(layout), Invariant::free_index);
    for (const Snapshot::IndexEntry& entry : pool.index) {
      const Block& block = *block_list::first_reaching(pool.blocks, entry.offset);
      const Stream stream = block.state == Block::State::pending ? block.stream : Stream::legacy;
      require(entry.state == block.state && entry.stream == stream, Invariant::free_index,
              "the index lists {} bytes at {}, and there is no such free block", entry.size,
              entry.offset);
    }
    const auto early = std::is_sorted_until(pool.index.begin(), pool.index.end());
    require(early == pool.index.end(), Invariant::free_index,
            "the entry for the block at {} is out of order",
            early == pool.index.end() ? 0 : early->offset);
  }
  return true;
}

}  // namespace vmmref
