// What the CUDA driver does to the thread's current context. The mock has no contexts.
#include <thread>

#include "conformance/conformance.h"
#include "driver/cuda/api.h"
#include "vmmref/cuda_driver.h"

namespace vmmref {
namespace {

using cuda::Context;

Context current_context() {
  Context context = Context::none;
  must(cuda::Entry<Context*>("cuCtxGetCurrent")(&context));
  return context;
}

/// Loads, uses and destroys a driver, with calls that succeed and one that fails.
void expect_context_to_stay(Context context) {
  auto driver = load_cuda_driver();
  DeviceInfo info;
  Address address = 0;
  must(driver->open(0, info));
  EXPECT_EQ(current_context(), context);
  must(driver->allocate(0, kPage, address));
  must(driver->fill(0, address, kPage, kRed, Stream::legacy));
  must(driver->free(0, address));
  EXPECT_EQ(driver->release(0, Memory::none), Result::invalid_value);
  EXPECT_EQ(current_context(), context);
  driver.reset();
  EXPECT_EQ(current_context(), context);
}

class CudaContext : public testing::Test {
 protected:
  void SetUp() override {
    std::string why_not;
    if (shared_cuda_driver(why_not) == nullptr) GTEST_SKIP() << why_not;
  }
};

TEST_F(CudaContext, AThreadWithoutOneIsLeftWithoutOne) {
  std::thread(expect_context_to_stay, Context::none).join();
}

TEST_F(CudaContext, AThreadKeepsItsOwn) {
  Context own = Context::none;
  must(cuda::Entry<Context*, unsigned, int>("cuCtxCreate_v2")(&own, 0, 0));
  expect_context_to_stay(own);
  must(cuda::Entry<Context>("cuCtxDestroy_v2")(own));
}

}  // namespace
}  // namespace vmmref
