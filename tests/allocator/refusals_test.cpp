// What a caller is told about a wrong argument.
#include <gtest/gtest.h>

#include <sstream>

#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

TEST(Refusal, NamesTheHandleAndTheDevice) {
  MockDriver mock({.devices = 2});
  Allocator allocator(mock, {});
  const Handle handle = allocator.allocate_movable({1000, Stream::legacy, 1}).value();
  const std::string name = "handle " + std::to_string(handle.id);
  EXPECT_EQ(allocator.unpin(handle).message(), name + " is not pinned on device 1");
  EXPECT_EQ(allocator.free(Handle{handle.id, 0}).message(), name + " is not live on device 0");
  ASSERT_TRUE(allocator.free(handle).ok());
  EXPECT_EQ(allocator.pin(handle).status().message(), name + " is not live on device 1");
  EXPECT_EQ(allocator.trim(5).message(), "there is no device 5; the driver has 2");
}

TEST(Refusal, OfAHandleFromAnotherAllocator) {
  MockDriver mock;
  Allocator first(mock, {});
  Allocator second(mock, {});
  const Handle foreign = first.allocate_movable({1000}).value();
  const Handle own = second.allocate_movable({1000}).value();
  ASSERT_TRUE(second.pin(own).ok());
  const Address raw = first.allocate({1000}).value();
  ASSERT_TRUE(second.allocate({1000}).ok());
  for (const Status& status :
       {second.free(foreign), second.pin(foreign).status(), second.unpin(foreign),
        second.address(foreign).status(), second.free(raw)}) {
    EXPECT_EQ(status.code(), Status::Code::invalid_argument);
  }
  EXPECT_EQ(second.stats().requested_bytes.current, 2000U);
}

TEST(Refusal, NamesTheAddressInHexadecimal) {
  MockDriver mock;
  Allocator allocator(mock, {});
  EXPECT_EQ(allocator.free(0xab00).message(), "no live block starts at 0xab00 on device 0");
  EXPECT_EQ(allocator.record_stream(0xab00, Stream::legacy).message(),
            "no live block holds 0xab00 on device 0");
  const Address address = allocator.address(allocator.allocate_movable({1}).value()).value();
  std::ostringstream expected;
  expected << "the block at 0x" << std::hex << address
           << " is movable; free it by its handle on device 0";
  EXPECT_EQ(allocator.free(address).message(), expected.str());
}

}  // namespace
}  // namespace vmmref
