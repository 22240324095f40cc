// Kernels that die. A context does not recover from that, so each runs in a process of its own.
#include <cstdlib>

#include "conformance/conformance.h"

namespace vmmref {
namespace {

void expect_in_a_new_process(const std::function<void()>& body) {
  // This style starts the program again, whereas CUDA does not work in a mere fork.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        body();
        std::_Exit(testing::Test::HasFailure() ? 1 : 0);
      },
      testing::ExitedWithCode(0), "");
}

TEST_P(Conformance, AKernelOnAnUnmappedAddressLaunchesAndLosesTheDevice) {
  expect_in_a_new_process([&] {
    const Event event = create_event();
    Address address = 0;
    EXPECT_TRUE(forgiven(driver->fill(0, reserve(kPage), kPage, kRed, Stream::legacy)));
    EXPECT_TRUE(legal(driver->synchronize_device(0), Result::illegal_address));
    EXPECT_TRUE(legal(driver->query_event(0, event), Result::illegal_address));
    EXPECT_TRUE(legal(driver->allocate(0, kPage, address), Result::illegal_address));
  });
}

TEST_P(Conformance, UnmappingUnderRunningWorkSucceedsAndIsARace) {
  expect_in_a_new_process([&] {
    const Address base = backed(kPage);
    keep_busy(Stream::legacy, base, kPage);
    EXPECT_TRUE(races(driver->unmap(0, base, kPage)));
    // The mock has noted the race and goes on. A GPU that loses the race loses the kernel.
    if (GetParam() == Backend::cuda) {
      EXPECT_EQ(driver->synchronize_device(0), Result::illegal_address);
    }
  });
}

}  // namespace
}  // namespace vmmref
