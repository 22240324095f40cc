// In a program of its own, since it replaces operator new.
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>
#include <utility>

#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace {
std::size_t host_allocations = 0;
}

void* operator new(std::size_t bytes) {
  ++host_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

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
