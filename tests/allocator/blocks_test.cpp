// What the list of blocks promises beyond its answers, and what a snapshot makes of it.
#include <gtest/gtest.h>

#include "allocator/blocks.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref::core {
namespace {

TEST(Blocks, NoStretchIsWalkedTwiceToFindAHolder) {
  Blocks blocks;
  blocks.reserve(16);
  std::array<Id, 8> ids{};
  for (Bytes at = 0; at < 8; ++at)
    ids.at(at) = blocks.link(blocks.make(0, {at, at + 1}), Blocks::post(0));
  ASSERT_EQ(blocks.holder(5), ids[5]);
  // A walk from the start would now go astray.
  blocks[ids[0]].next = Blocks::post(0);
  EXPECT_EQ(blocks.holder(6), ids[6]);
}

TEST(Snapshot, ListsStreamsInOrderAndGivesLiveBlocksNoTicket) {
  MockDriver mock;
  Allocator allocator(mock, {});
  std::array<Stream, 3> streams{};
  for (Stream& stream : streams) {
    ASSERT_EQ(mock.create_stream(0, StreamKind::non_blocking, stream), Result::success);
    ASSERT_TRUE(allocator.free(allocator.allocate({256, stream}).value()).ok());
  }
  // The first stream is now idle with an event, the second retired, and the third busy.
  ASSERT_TRUE(allocator.retire_stream(streams[1]).ok());
  ASSERT_TRUE(allocator.allocate({8 * MiB}).ok());
  ASSERT_TRUE(allocator.free(allocator.allocate({256, streams[2]}).value()).ok());
  Snapshot snapshot;
  allocator.take_snapshot(snapshot);
  ASSERT_EQ(snapshot.progress.size(), 2U);
  EXPECT_LT(snapshot.progress[0].stream, snapshot.progress[1].stream);
  ASSERT_TRUE(snapshot.pools[0].blocks[0].is_live());
  EXPECT_EQ(snapshot.pools[0].blocks[0].ticket, 0U);
}

}  // namespace
}  // namespace vmmref::core
