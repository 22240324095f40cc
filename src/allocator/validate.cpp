// Recomputes from the list of blocks everything else that a heap stores.
#include <cstring>

#include "allocator/heap.h"

namespace vmmref::core {
namespace {

constexpr std::array<BySize, 16> kNewRow{};

class Audit {
 public:
  explicit Audit(Heap& heap) : heap_(heap) {}

  void run() {
    for (std::size_t pool = 0; pool < layout_.pools.size(); ++pool) check_pool(pool);
    std::size_t entries = 0, chained = 0, spare = 0;
    layout_.for_each_index([&](const auto& index) { entries += check_index(index); });
    require(entries == unused_, "free-index: an entry has no free block");
    const std::size_t nodes = blocks_.nodes.size();
    for (Id id : blocks_.buckets) {
      for (; id != 0 && ++chained < nodes;) id = blocks_[id].chain;
    }
    for (Id id = blocks_.spare; id != 0 && ++spare < nodes;) id = blocks_[id].chain;
    require(chained == live_ && live_ == layout_.live_blocks &&
                nodes == 3 + live_ + unused_ + islands_ + spare + heap_.unreturned.size(),
            "handles: the table or the slab has a node too many or too few");
    layout_.lanes.for_each([&](const Lane& lane) {
      require(layout_.lanes.busy.contains(lane.stream) == (lane.finished < lane.freed),
              "ordered: a stream is wrongly busy or idle");
    });
    const Stats& stats = heap_.context.stats;
    for (const Id id : heap_.unreturned) raw_ += heap_.raw_size(blocks_[id].size);
    const Bytes reserved = heap_.is_system ? raw_ : check_handles() * page_.bytes;
    require(requested_ == stats.requested_bytes.current && movable_ == layout_.movable_bytes &&
                layout_.pools[0].live_bytes + layout_.pools[1].live_bytes ==
                    stats.allocated_bytes.current &&
                reserved == stats.reserved_bytes.current,
            "stats: a counter is not the sum of what it counts");
  }

 private:
  using State = Block::State;

  static void require(bool holds, const char* otherwise) {
    if (!holds) throw std::logic_error(otherwise);
  }

  void check_pool(std::size_t pool) {
    const Id post = Blocks::post(pool);
    Bytes end = layout_.begin(pool), live_bytes = 0;
    for (Id prev = post - 1;; prev = blocks_[prev].next) {
      const Id id = blocks_[prev].next;
      const Node& node = blocks_[id];
      require(node.prev == prev && (heap_.is_system ? node.offset >= end : node.offset == end),
              "tiling: the blocks have a gap or an overlap");
      if (id == post) break;
      require(node.is_block && node.size != 0 && node.pool == pool,
              "tiling: a node in the list is no block of its pool");
      require(heap_.is_system || node.is_free() || !backing_.has(page_.touched(node.span()), false),
              "backing: a block in use is not backed");
      node.is_live() ? check_live(id) : check_unused(id);
      live_bytes += node.is_live() ? node.size : 0;
      end = node.end();
    }
    require(live_bytes == layout_.pools[pool].live_bytes,
            "stats: a pool's live bytes are miscounted");
    islands_ += check_index(layout_.pools[pool].islands);
    for_each(layout_.pools[pool].islands, blocks_, [&](Id id) {
      const Node& around = blocks_[blocks_.holder(blocks_[id].offset)];
      require(layout_.islands.holds(blocks_, id) && around.state == State::pending &&
                  blocks_[id].end() <= around.end(),
              "free-index: an island is not inside a pending block");
    });
    if (heap_.is_system) return;
    const Backing::Table& table = backing_.tables[pool];
    const std::vector<Pages> runs = backing_.runs(page_.touched({layout_.begin(pool), end}), true);
    for (const Pages run : runs) {
      for (auto at = run.begin; at < run.end; ++at) handles_.push_back(backing_.handle(at));
    }
    require(table.count == count(runs) &&
                std::cmp_equal(table.count, std::ranges::count(table.is_backed, 1)),
            "backing: the pages of an arena are miscounted");
  }

  /// Gives their number.
  std::size_t check_handles() {
    std::ranges::sort(handles_);
    require(std::ranges::adjacent_find(handles_) == handles_.end() &&
                backing_.fresh <= backing_.spares.size(),
            "backing: a handle is counted twice");
    for (const Pages run : backing_.stale)
      require(!backing_.has(run, true), "backing: a stale page is backed");
    return handles_.size();
  }

  void check_live(Id id) {
    const Node& node = blocks_[id];
    require(blocks_.entry(node.handle, node.offset) == id, "handles: the table lacks a live block");
    require(
        !layout_.pools[node.pool].is_packed || !node.can_move() || !blocks_[node.prev].is_free(),
        "best-fit: a block that could slide counts as packed");
    const auto has_lane = [&](Stream stream) { return layout_.lanes.find(stream) != nullptr; };
    require(node.ticket < layout_.lanes.era ||
                (has_lane(node.stream) && std::ranges::all_of(node.other_streams, has_lane)),
            "ordered: a live block's stream is unknown");
    ++live_;
    raw_ += heap_.raw_size(node.size);
    requested_ += node.requested_bytes;
    movable_ += node.can_move() ? node.size : 0;
  }

  void check_unused(Id id) {
    const Node &node = blocks_[id], &low = blocks_[node.prev];
    const bool rivals =
        low.state == State::pending && node.state == State::pending && low.stream != node.stream;
    require(!low.is_free() || !node.is_free() || rivals,
            "coalesced: two free blocks should be one");
    require(
        (node.state == State::clean || !layout_.lanes.has_passed(node.awaited(), node.ticket)) &&
            layout_.with_index(id, [&](auto& index) { return index.holds(blocks_, id); }),
        "free-index: a free block is not listed, or waits for nothing");
    for (const Stream stream : std::span(node.other_streams).first(node.passed))
      require(layout_.lanes.has_passed(stream, node.ticket), "ordered: a stream was passed over");
    require(!node.is_bare || !backing_.has(page_.within(node.span()), true),
            "backing: a bare block has an idle page");
    ++unused_;
  }

  /// Gives the number of its entries.
  std::size_t check_index(const auto& index) {
    if constexpr (requires { index.bins; }) {
      for (unsigned row = 0; row < index.used.size(); ++row) {
        unsigned bits = 0;
        const BySize* bins = &index.bins[std::size_t{16} * row];
        // Most rows have never had a block, and memcmp is the quickest to say so.
        const bool is_new = std::memcmp(bins, kNewRow.data(), sizeof kNewRow) == 0;
        for (unsigned bin = 0; bin < 16 && !is_new; ++bin)
          bits |= (bins[bin].root != 0 ? 1U : 0U) << bin;
        require(bits == index.used[row] && (bits != 0) == (index.rows >> row & 1),
                "free-index: a bin's bit is wrong");
      }
    }
    std::size_t entries = 0;
    for_each(index, blocks_, [&](Id) { ++entries; });
    return entries;
  }

  Heap& heap_;
  Layout& layout_ = heap_.layout;
  Blocks& blocks_ = layout_.blocks;
  const Backing& backing_ = heap_.backing;
  PageSize page_ = layout_.page;
  std::size_t live_ = 0, unused_ = 0, islands_ = 0;
  Bytes requested_ = 0, movable_ = 0, raw_ = 0;
  std::vector<Memory> handles_ = backing_.spares;
};

}  // namespace

Status Heap::validate() try {
  if (is_open) Audit(*this).run();
  return {};
} catch (const std::logic_error& flaw) {
  return {Status::Code::corrupt, flaw.what()};
}

}  // namespace vmmref::core
