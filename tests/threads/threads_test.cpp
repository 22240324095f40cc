// What no explored schedule shows: real time, waits that are only slow, and plain races. The tsan
// preset runs these under ThreadSanitizer.
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <random>
#include <thread>
#include <utility>

#include "driver/forwarding_driver.h"
#include "support/settings.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

using namespace std::chrono_literals;

class RealTime : public ForwardingDriver {
 public:
  using ForwardingDriver::ForwardingDriver;
  Clock& clock() override { return clock_; }

 private:
  Clock clock_;
};

/// Its first wait for a stream lasts until the test ends it.
class SlowStream : public RealTime {
 public:
  using RealTime::RealTime;
  Result synchronize_stream(int device, Stream stream) override {
    if (!used_.exchange(true)) {
      entered.set_value();
      finished.get_future().wait();
    }
    return next_.synchronize_stream(device, stream);
  }

  std::promise<void> entered;
  std::promise<void> finished;

 private:
  std::atomic<bool> used_ = false;
};

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

Stream new_stream(MockDriver& mock, int device) {
  Stream stream{};
  EXPECT_EQ(mock.create_stream(device, StreamKind::non_blocking, stream), Result::success);
  return stream;
}

TEST(Threads, AWaitEndsAtItsDeadline) {
  MockDriver mock({.capacity_bytes = 2 * MiB});
  RealTime driver(mock);
  Allocator allocator(driver, settings("retry_timeout_ms:30"));
  ASSERT_TRUE(allocator.allocate({1}).ok());
  const Status status = allocator.allocate({2 * MiB}).status();
  ASSERT_NE(status.report(), nullptr);
  EXPECT_GE(status.report()->tried.waited_ms, 30U);
}

TEST(Threads, AWaitForAStreamBlocksNoFreeAndUsesWhatWasFreedMeanwhile) {
  MockDriver mock({.capacity_bytes = 4 * MiB});
  SlowStream driver(mock);
  Allocator allocator(driver, {});
  const Stream one = new_stream(mock, 0);
  const Stream two = new_stream(mock, 0);
  const Address a = allocator.allocate({2 * MiB, one}).value();
  const Address b = allocator.allocate({2 * MiB, two}).value();
  ASSERT_EQ(mock.fill(0, a, 2 * MiB, Tag{1}, one), Result::success);
  ASSERT_EQ(mock.fill(0, b, 2 * MiB, Tag{2}, two), Result::success);
  ASSERT_TRUE(allocator.free(a).ok());

  auto waiter = std::async(std::launch::async, [&] { return allocator.allocate({4 * MiB}); });
  driver.entered.get_future().wait();
  auto freer = std::async(std::launch::async, [&] { return allocator.free(b).ok(); });
  EXPECT_EQ(freer.wait_for(10s), std::future_status::ready);
  driver.finished.set_value();
  ASSERT_EQ(mock.fill(0, waiter.get().value(), 4 * MiB, Tag{3}, Stream::legacy), Result::success);
  EXPECT_TRUE(mock.take_notes().empty());
}

TEST(Threads, AFreeDuringTheWaitIsNotWaitedForIfTheFirstMadeRoom) {
  MockDriver mock({.capacity_bytes = 4 * MiB});
  SlowStream driver(mock);
  Allocator allocator(driver, {});
  const Stream one = new_stream(mock, 0);
  const Stream two = new_stream(mock, 0);
  const Address a = allocator.allocate({2 * MiB - 256, one}).value();
  ASSERT_TRUE(allocator.allocate({256}).ok());
  const Address b = allocator.allocate({2 * MiB, two}).value();
  ASSERT_EQ(mock.fill(0, a, 256, Tag{1}, one), Result::success);
  ASSERT_EQ(mock.fill(0, b, 256, Tag{2}, two), Result::success);
  ASSERT_TRUE(allocator.free(a).ok());
  auto waiter = std::async(std::launch::async, [&] { return allocator.allocate({1 * MiB}); });
  driver.entered.get_future().wait();
  EXPECT_TRUE(allocator.free(b).ok());
  driver.finished.set_value();
  EXPECT_EQ(waiter.get().value(), a);
  EXPECT_FALSE(mock.is_finished(0, two));
}

/// Allocates, writes, checks and frees at random, as one of several threads of an application.
void churn(Allocator& allocator, MockDriver& mock, int index) {
  struct Held {
    Handle handle;
    Bytes bytes;
    Tag tag;
  };
  const int device = index % 2;
  const Stream stream = new_stream(mock, device);
  std::mt19937 random(index);
  std::vector<Held> held;
  for (std::uint64_t step = 0; step < 1500 || !held.empty(); ++step) {
    if (step < 1500 && held.size() < 1 + random() % 6) {
      const Bytes bytes = 1 + random() % (3 * MiB);
      const Expected<Handle> handle = allocator.allocate_movable({bytes, stream, device});
      ASSERT_TRUE(handle.ok() || handle.status().report() != nullptr) << handle.status().message();
      if (!handle.ok()) continue;
      held.push_back({handle.value(), bytes, Tag{step * 8 + static_cast<std::uint64_t>(index)}});
      EXPECT_EQ(
          mock.fill(device, allocator.pin(handle.value()).value(), bytes, held.back().tag, stream),
          Result::success);
      EXPECT_TRUE(allocator.unpin(handle.value()).ok());
    } else if (!held.empty()) {
      std::swap(held[random() % held.size()], held.back());
      const Held& block = held.back();
      const Address address = allocator.pin(block.handle).value();
      EXPECT_EQ(mock.wrong_bytes(address, block.bytes, block.tag), 0U);
      EXPECT_TRUE(random() % 4 != 0 ||
                  allocator.record_stream(address, Stream::legacy, device).ok());
      EXPECT_TRUE(allocator.free(block.handle).ok());
      held.pop_back();
    }
    const Stats stats = allocator.stats(device);
    EXPECT_GE(stats.allocated_bytes.peak, stats.allocated_bytes.current);
    const PlannedRequest planned{{4 * MiB, stream, device}};
    EXPECT_TRUE(step % 50 != 0 || allocator.fits({&planned, 1}).ok());
    EXPECT_TRUE(step % 70 != 0 || allocator.trim(device).ok());
    EXPECT_TRUE(step % 90 != 0 || allocator.compact(device).ok());
  }
  EXPECT_TRUE(allocator.retire_stream(stream, device).ok());
  EXPECT_EQ(mock.destroy_stream(device, stream), Result::success);
}

TEST(Threads, ManyOnTwoTightDevicesKeepTheirDataAndLeakNothing) {
  for (const char* text : {"retry_timeout_ms:1,small_pool_threshold:1MiB", "system_path:True"}) {
    MockDriver mock({.devices = 2, .capacity_bytes = 12 * MiB});
    RealTime driver(mock);
    Allocator allocator(driver, settings(text));
    on_threads(6, [&](int index) { churn(allocator, mock, index); });
    for (const int device : {0, 1}) {
      EXPECT_TRUE(allocator.trim(device).ok());
      EXPECT_EQ(allocator.stats(device).requested_bytes.current, 0U);
      EXPECT_EQ(mock.ledger(device).held_bytes, 0U);
    }
    for (const Note& note : mock.take_notes()) ADD_FAILURE() << note.text;
  }
}

}  // namespace
}  // namespace vmmref
