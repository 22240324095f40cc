// Each thing that a heap stores is spoiled in turn, and validate() must name the invariant.
#include <gtest/gtest.h>

#include "allocator/heap.h"
#include "vmmref/mock_driver.h"

namespace vmmref::core {
namespace {

/// Live, clean with idle pages, movable, pending with an island, live, held, live, and clean.
class Spoiled {
 public:
  Spoiled() {
    EXPECT_TRUE(heap.open());
    EXPECT_EQ(mock_.create_stream(0, StreamKind::non_blocking, stream), Result::success);
    for (Id* id : {&live, &clean, &movable, &pending}) *id = take(4 * MiB, id == &movable);
    const Id tiny = take(256);
    for (Id* id : {&wall, &held, &top}) *id = take(256);
    heap.free(clean);
    heap.free(pending);
    layout.settle(layout.lanes.unfinished());
    heap.free(tiny);
    layout.prepare(stream);
    blocks[held].other_streams.push_back(stream);
    heap.free(held);
    island = layout.islands.root;
  }

  std::string flaw() { return heap.validate().message(); }

 private:
  Id take(Bytes bytes, bool can_move = false) {
    Id id = 0;
    EXPECT_TRUE(heap.take({{bytes}, can_move}, false, id));
    return id;
  }

  MockDriver mock_;

 public:
  Heap heap{{&mock_}};
  Layout& layout = heap.layout;
  Blocks& blocks = layout.blocks;
  Shelf& shelf = layout.pools[0].clean;
  Stream stream{};
  Id live = 0, clean = 0, movable = 0, pending = 0, wall = 0, held = 0, top = 0, island = 0;
};

TEST(Validate, NamesTheInvariantOfEachFlaw) {
  using State = Block::State;
  const std::pair<const char*, void (*)(Spoiled&)> cases[] = {
      {"ok", [](Spoiled&) {}},
      {"tiling: the blocks have a gap", [](Spoiled& s) { s.blocks[s.wall].size -= 16; }},
      {"tiling: the blocks have a gap", [](Spoiled& s) { s.blocks[s.wall].prev = s.live; }},
      {"tiling: the blocks have a gap",
       [](Spoiled& s) { s.blocks[Blocks::post(0)].offset += 2 * MiB; }},
      {"tiling: a node", [](Spoiled& s) { s.blocks[s.wall].pool = 1; }},
      {"tiling: a node", [](Spoiled& s) { s.blocks[s.wall].is_block = false; }},
      {"coalesced", [](Spoiled& s) { s.blocks[s.movable].state = State::clean; }},
      {"free-index: a free block", [](Spoiled& s) { s.shelf.remove(s.blocks, s.clean); }},
      {"free-index: a free block", [](Spoiled& s) { s.blocks[s.clean].is_bare = true; }},
      {"free-index: a free block", [](Spoiled& s) { s.blocks[s.pending].ticket = 1; }},
      {"free-index: a free block",
       [](Spoiled& s) { s.layout.lanes.busy.at(s.stream).held.root = 0; }},
      {"free-index: a free block", [](Spoiled& s) { s.blocks[s.clean].parent = s.live; }},
      {"free-index: an entry", [](Spoiled& s) { s.shelf.add(s.blocks, s.top); }},
      {"free-index: a bin's bit", [](Spoiled& s) { s.shelf.used.back() = 1; }},
      {"free-index: a bin's bit", [](Spoiled& s) { s.layout.pools[1].islands.rows = 1U << 31; }},
      {"free-index: an island", [](Spoiled& s) { s.layout.islands.root = 0; }},
      {"free-index: an island", [](Spoiled& s) { s.blocks[s.island].size += 512; }},
      {"free-index: an island", [](Spoiled& s) { s.blocks[s.island].offset = 4 * MiB; }},
      {"handles: the table lacks", [](Spoiled& s) { s.blocks.entry(0, 0) = 0; }},
      {"handles: the table lacks", [](Spoiled& s) { ++s.blocks[s.movable].handle; }},
      {"handles: the table or the slab",
       [](Spoiled& s) { *std::ranges::find(s.blocks.buckets, 0) = s.island; }},
      {"handles: the table or the slab", [](Spoiled& s) { s.blocks.make(0, {}); }},
      {"handles: the table or the slab", [](Spoiled& s) { ++s.layout.live_blocks; }},
      {"backing: a block in use", [](Spoiled& s) { s.heap.backing.tables[0].is_backed[0] = 0; }},
      {"backing: a bare block", [](Spoiled& s) { s.layout.mark_bare(s.clean, true); }},
      {"backing: the pages", [](Spoiled& s) { ++s.heap.backing.tables[0].count; }},
      {"backing: the pages", [](Spoiled& s) { s.heap.backing.tables[0].is_backed.push_back(1); }},
      {"backing: a handle", [](Spoiled& s) { s.heap.backing.spares = {s.heap.backing.handle(1)}; }},
      {"backing: a handle", [](Spoiled& s) { s.heap.backing.fresh = 1; }},
      {"backing: a stale page",
       [](Spoiled& s) {
         s.heap.backing.stale.push_back({0, 1});
       }},
      {"free-index: a free block", [](Spoiled& s) { ++s.blocks[s.clean].tree; }},
      {"ordered: a live block's", [](Spoiled& s) { s.blocks[s.live].stream = Stream{8}; }},
      {"ordered: a live block's", [](Spoiled& s) { s.blocks[s.live].other_streams = {Stream{8}}; }},
      {"ordered: a stream was passed",
       [](Spoiled& s) {
         s.blocks[s.held].other_streams = {Stream::legacy, s.stream};
         s.blocks[s.held].passed = 1;
       }},
      {"best-fit", [](Spoiled& s) { s.layout.pools[0].is_packed = true; }},
      {"ordered",
       [](Spoiled& s) { ++s.layout.prepare(Stream{8}).freed += s.layout.lanes.last_ticket; }},
      {"stats: a pool's", [](Spoiled& s) { ++s.layout.pools[1].live_bytes; }},
      {"stats: a counter", [](Spoiled& s) { ++s.layout.movable_bytes; }},
      {"stats: a counter", [](Spoiled& s) { ++s.blocks[s.live].requested_bytes; }},
      {"stats: a counter", [](Spoiled& s) { ++s.heap.context.stats.allocated_bytes.current; }},
      {"stats: a counter", [](Spoiled& s) { s.heap.backing.spares.emplace_back(); }},
  };
  for (const auto& each : cases) {
    Spoiled heap;
    each.second(heap);
    EXPECT_TRUE(heap.flaw().starts_with(each.first))
        << "case " << &each - cases << ": " << heap.flaw();
  }
}

TEST(Validate, RemovingABlockThatIsNotListedIsNoticedAtOnce) {
  Spoiled heap;
  heap.shelf.remove(heap.blocks, heap.clean);
  EXPECT_THROW(heap.heap.free(heap.live), std::logic_error);
}

TEST(Validate, RemovingABlockFromAnotherIndexIsNoticedWhereverItLiesInItsOwn) {
  Blocks blocks;
  blocks.reserve(32);
  BySize own, other, unused;
  other.add(blocks, blocks.make(0, {}));
  for (Bytes at = 0; at < 20; ++at) own.add(blocks, blocks.make(0, {at, at + 1}));
  for (Id id = 4; id < 24; ++id) {
    EXPECT_THROW(unused.remove(blocks, id), std::logic_error);
    EXPECT_THROW(other.remove(blocks, id), std::logic_error);
  }
}

TEST(Validate, CountsTheReservedBytesOfTheSystemPath) {
  MockDriver mock;
  Heap heap{{&mock, 0, {.system_path = true, .alignment_bytes = 1024}}};
  Id id = 0;
  ASSERT_TRUE(heap.open() && heap.take({{MiB}}, false, id));
  EXPECT_TRUE(heap.validate().ok());
  heap.context.stats.reserved_bytes.current = MiB;
  EXPECT_TRUE(heap.validate().message().starts_with("stats"));
}

TEST(Validate, PassesADeviceThatIsNotOpenAndRefusesOneThatDoesNotExist) {
  MockDriver mock;
  const Allocator allocator(mock, {});
  EXPECT_TRUE(allocator.validate().ok());
  EXPECT_EQ(allocator.validate(1).code(), Status::Code::invalid_argument);
}

}  // namespace
}  // namespace vmmref::core
