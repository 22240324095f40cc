// The rules of graph capture, on the mock. It has no graphs: a capture is what we say is one.
#include "plugin/device_memory.h"

#include <gtest/gtest.h>

#include "vmmref/mock_driver.h"

namespace vmmref::plugin {
namespace {

constexpr PoolId kPool{1, 0};
constexpr PoolId kOtherPool{2, 0};

class Graphs : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(allocator_.open().ok());
    for (Stream* stream : {&stream_, &side_})
      ASSERT_EQ(gpu_.create_stream(0, StreamKind::non_blocking, *stream), Result::success);
  }
  void TearDown() override {
    for (const Note& note : gpu_.take_notes()) ADD_FAILURE() << note.text;
  }

  void begin(PoolId pool = kPool) {
    ASSERT_TRUE(memory_.begin_capture(pool, [](Stream) { return true; }).ok());
  }
  Address captured(Bytes bytes) { return memory_.allocate_captured(bytes, stream_).value(); }
  Address plain(Bytes bytes) { return memory_.allocate(bytes, stream_).value(); }
  void free(Address address) { ASSERT_TRUE(memory_.free(address).ok()); }
  Bytes reserved_after_trim() {
    EXPECT_TRUE(memory_.trim().ok());
    return allocator_.stats().reserved_bytes.current;
  }
  std::uint64_t stream_calls() const {
    return gpu_.calls(Call::record_event) + gpu_.calls(Call::query_event) +
           gpu_.calls(Call::synchronize_stream) + gpu_.calls(Call::synchronize_device);
  }

  MockDriver gpu_{MockConfig{.capacity_bytes = 16 * MiB}};
  Allocator allocator_{gpu_, Config{}};
  DeviceMemory memory_{allocator_, gpu_, 0, 256};
  Stream stream_{};
  Stream side_{};
};

TEST_F(Graphs, FreedBlocksAreSplitAndMergedForTheirOwnStream) {
  begin();
  const Address whole = captured(3 * MiB);
  free(whole);
  EXPECT_NE(memory_.allocate_captured(MiB, side_).value(), whole);
  for (Bytes at = 0; at < 3 * MiB; at += MiB) EXPECT_EQ(captured(MiB - 1), whole + at);
  for (const Bytes at : {0 * MiB, 2 * MiB, 1 * MiB}) free(whole + at);
  EXPECT_EQ(captured(3 * MiB), whole);
}

TEST_F(Graphs, TheStreamThatCapturedMayBeDestroyed) {
  begin();
  free(captured(MiB));
  memory_.end_capture(kPool);
  ASSERT_EQ(gpu_.destroy_stream(0, stream_), Result::success);
  memory_.release_pool(kPool);
  EXPECT_EQ(reserved_after_trim(), 0U);
}

TEST_F(Graphs, AFailedCaptureThatPyTorchThenReleasesCountsOnce) {
  begin();
  free(captured(2 * MiB));
  memory_.end_capture(kPool);
  begin();
  memory_.abandon_captures();
  memory_.end_capture(kPool);
  memory_.release_pool(kPool);
  EXPECT_EQ(reserved_after_trim(), 2 * MiB);
  memory_.release_pool(kPool);
  EXPECT_EQ(reserved_after_trim(), 0U);
}

TEST_F(Graphs, TwoOpenCapturesOfOnePoolWithholdABlockOnce) {
  const Address block = plain(MiB);
  begin();
  begin();
  free(block);
  for (int graph = 0; graph < 2; ++graph) {
    memory_.end_capture(kPool);
    memory_.release_pool(kPool);
  }
  EXPECT_EQ(reserved_after_trim(), 0U);
}

TEST_F(Graphs, BeginningAgainInMidCaptureWaitsForNothing) {
  begin(kOtherPool);
  memory_.end_capture(kOtherPool);
  begin();
  memory_.release_pool(kOtherPool);
  memory_.end_capture(kPool);
  const std::uint64_t before = stream_calls();
  begin();
  EXPECT_EQ(stream_calls(), before);
}

TEST_F(Graphs, ABlockUsedOnASecondStreamIsNotReused) {
  begin();
  const Address block = captured(MiB);
  EXPECT_TRUE(memory_.record_stream(block + 8, side_));
  free(block);
  EXPECT_NE(captured(MiB), block);
}

TEST_F(Graphs, FreedBlocksStayTheGraphsUntilItsLastUserHasGone) {
  for (int graph = 0; graph < 2; ++graph) {
    begin();
    free(captured(10 * MiB));
    memory_.end_capture(kPool);
  }
  memory_.release_pool(kPool);
  EXPECT_EQ(reserved_after_trim(), 10 * MiB);
  EXPECT_EQ(memory_.allocate(10 * MiB, stream_).status().code(), Status::Code::out_of_memory);
  memory_.release_pool(kPool);
  EXPECT_TRUE(memory_.allocate(16 * MiB, stream_).ok());
}

TEST_F(Graphs, AReplayOnAnyStreamIsWaitedForBeforeItsMemoryGoes) {
  begin();
  const Address block = captured(2 * MiB);
  free(block);
  memory_.end_capture(kPool);
  ASSERT_EQ(gpu_.use(0, block, 2 * MiB, std::chrono::seconds(1), side_), Result::success);
  memory_.release_pool(kPool);
  EXPECT_EQ(reserved_after_trim(), 0U);
}

TEST_F(Graphs, AnOutputOutlivesItsGraph) {
  begin();
  const Address output = captured(2 * MiB);
  free(captured(4 * MiB));
  memory_.end_capture(kPool);
  memory_.release_pool(kPool);
  EXPECT_EQ(reserved_after_trim(), 2 * MiB);
  EXPECT_TRUE(gpu_.is_accessible(0, output, 2 * MiB));
  free(output);
  EXPECT_EQ(reserved_after_trim(), 0U);
}

TEST_F(Graphs, AnOlderBlockFreedInCapturesStaysUntilAllTheirGraphsHaveGone) {
  const Address input = plain(2 * MiB);
  begin();
  begin(kOtherPool);
  free(input);
  memory_.end_capture(kPool);
  memory_.end_capture(kOtherPool);
  memory_.release_pool(kPool);
  EXPECT_EQ(reserved_after_trim(), 2 * MiB);
  memory_.release_pool(kOtherPool);
  EXPECT_EQ(reserved_after_trim(), 0U);
}

TEST_F(Graphs, NoStreamIsTouchedInACaptureEvenToRemapOrFail) {
  const Address first = plain(6 * MiB);
  const Address second = plain(2 * MiB);
  ASSERT_TRUE(memory_.record_stream(first, side_));
  free(first);
  begin();
  const std::uint64_t before = stream_calls();
  free(second);
  captured(12 * MiB);
  EXPECT_NE(allocator_.stats().remaps, 0U);
  EXPECT_EQ(memory_.allocate_captured(4 * MiB, stream_).status().code(),
            Status::Code::out_of_memory);
  EXPECT_TRUE(memory_.trim().ok());
  EXPECT_EQ(stream_calls(), before);
}

TEST_F(Graphs, ACaptureThatNobodyClaimsIsRefused) {
  ASSERT_TRUE(memory_.begin_capture(kPool, [](Stream) { return false; }).ok());
  EXPECT_EQ(memory_.allocate_captured(1, stream_).status().code(), Status::Code::invalid_argument);
}

TEST_F(Graphs, AFailedCaptureKeepsNothing) {
  begin();
  free(captured(2 * MiB));
  memory_.abandon_captures();
  free(plain(2 * MiB));
  EXPECT_EQ(reserved_after_trim(), 0U);
}

}  // namespace
}  // namespace vmmref::plugin
