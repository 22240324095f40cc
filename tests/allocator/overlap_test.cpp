// A compaction's bookkeeping, when the driver lets it overlap the move.
#include <gtest/gtest.h>

#include <thread>

#include "driver/forwarding_driver.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

struct Overlapping : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;

  Result move_while(int device, std::span<const Copy> batch,
                    const std::function<void()>& meanwhile) override {
    const std::jthread aside(meanwhile);
    return ending == Result::success ? move(device, batch) : ending;
  }

  Result ending = Result::success;
};

struct Overlap : testing::Test {
  Overlap() {
    const Handle gap = allocator.allocate_movable({4 * KiB}).value();
    block = allocator.allocate_movable({MiB}).value();
    base = allocator.address(gap).value();
    EXPECT_TRUE(allocator.free(gap).ok());
  }

  MockDriver mock;
  Overlapping driver{mock};
  Allocator allocator{driver, {}};
  Handle block;
  Address base = 0;
};

TEST_F(Overlap, EachMoveIsBookedOnce) {
  const std::vector<Move> moves = allocator.compact().take();
  ASSERT_EQ(moves.size(), 1U);
  EXPECT_EQ(moves[0].from, base + 4 * KiB);
  EXPECT_EQ(allocator.address(block).value(), base);
  EXPECT_TRUE(allocator.validate().ok());
}

TEST_F(Overlap, TheBooksStayValidIfTheDeviceIsThenLost) {
  driver.ending = Result::launch_failed;
  EXPECT_EQ(allocator.compact().status().code(), Status::Code::device_lost);
  EXPECT_TRUE(allocator.validate().ok());
  EXPECT_TRUE(allocator.free(block).ok());
}

}  // namespace
}  // namespace vmmref
