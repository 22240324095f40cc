#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "host_memory/new.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

TEST(CachedPath, AWarmAllocatorTakesNoHostMemoryAndMakesNoDriverCall) {
  MockDriver mock;
  Allocator allocator(mock, Config{});
  std::vector<Address> pinned(200);
  std::vector<Handle> movable(200);
  const auto cycle = [&] {
    std::mt19937 engine(1);
    for (int step = 0; step < 5000; ++step) {
      const std::size_t slot = engine() % pinned.size();
      ASSERT_TRUE(allocator.free(pinned[slot]).ok() && allocator.free(movable[slot]).ok());
      pinned[slot] = allocator.allocate({1 + engine() % (4 * MiB)}).value();
      movable[slot] = allocator.allocate_movable({1 + engine() % KiB}).value();
    }
    for (Address& address : pinned) ASSERT_TRUE(allocator.free(std::exchange(address, 0)).ok());
    for (Handle& handle : movable) ASSERT_TRUE(allocator.free(std::exchange(handle, {})).ok());
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) cycle();
  EXPECT_GT(host_allocations, 400U);

  const std::pair before(host_allocations, mock.calls());
  cycle();
  EXPECT_EQ(std::pair(host_allocations, mock.calls()), before);
}

}  // namespace
}  // namespace vmmref
