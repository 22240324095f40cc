// The reference under the scheduler, where `check` cannot see a fault or would seldom meet it.
#include <gtest/gtest.h>

#include "oracle/judge/execute.h"
#include "oracle/search/shrinker.h"
#include "oracle/threads/scheduler.h"
#include "vmmref/allocator.h"

namespace vmmref {
namespace {

class Schedules : public testing::Test {
 protected:
  void SetUp() override {
    if (!threads::Scheduler::reaches_own_code()) GTEST_SKIP() << "a sanitizer is linked in";
  }

  /// Runs the program with each number in place of its @, up to more than its calls have points.
  static void expect_to_pass_with_any_pause(const std::string& body) {
    std::uint64_t switches = 0;
    for (int pause = 1; pause <= 256; ++pause) {
      std::string text = "vmmref-program 1\n" + body;
      text.replace(text.find('@'), 1, std::to_string(pause));
      const RunResult result = run_program(parse_program(text));
      EXPECT_TRUE(result.passed()) << text << "\n"
                                   << (result.violations.empty() ? result.unmet.at(0).message
                                                                 : result.violations[0].message);
      switches += result.switches;
    }
    EXPECT_NE(switches, 0U);
  }
};

/// Whether `second` has to wait while an allocation on device 0 is stopped in the driver.
bool waits_for_the_lock(Allocator& allocator, const std::function<void()>& second) {
  threads::Scheduler scheduler({[](const auto& wait) { wait(); }, {}});
  const auto start = [&](int number, std::uint32_t pause, const std::function<void()>& call) {
    threads::Thread& thread = scheduler.start(number, [call] {
      threads::self->is_in_call = true;
      return threads::in_subject(call), false;
    });
    thread.was_woken = true;
    thread.points_to_pause = pause;
    scheduler.run(thread);
    return &thread;
  };
  threads::Thread* first = start(1, 2, [&] { (void)allocator.allocate({64 * MiB}); });
  threads::Thread* other = start(2, 0, second);
  const bool waits = other->wait && other->wait->kind == threads::Wait::Kind::lock;
  scheduler.join(*first);
  scheduler.join(*other);
  return waits;
}

TEST_F(Schedules, WhatOnlyReadsOrResetsTakesTheLockToo) {
  MockDriver mock({.devices = 2});
  mock.observe_entries(threads::at_driver);
  Allocator allocator(mock, {});
  Snapshot state;
  EXPECT_TRUE(waits_for_the_lock(allocator, [&] { (void)allocator.stats(0); }));
  EXPECT_TRUE(waits_for_the_lock(allocator, [&] { allocator.reset_peaks(0); }));
  EXPECT_TRUE(waits_for_the_lock(allocator, [&] { allocator.take_snapshot(state, 0); }));
  EXPECT_FALSE(waits_for_the_lock(allocator, [&] { (void)allocator.stats(1); }));
}

TEST_F(Schedules, AFreeOnAnotherDeviceWakesARequestThatIsShortOfAddresses) {
  expect_to_pass_with_any_pause(
      "capacity 4MiB\ndriver addresses=32MiB\nconfig retry_timeout_ms:10000\n"
      "alloc a 256 device=1\nthread 1 pause=@\nalloc b 256\nthread 2\nfree a\n"
      "thread 0\nprobe 0\nexpect ok requested=256 waited_ms=0");
}

TEST_F(Schedules, ARequestThatIsShortOfAddressesTrimsNoDeviceUnderAnother) {
  expect_to_pass_with_any_pause(
      "capacity 4MiB\ndriver addresses=32MiB\nprobe 256 device=1\n"
      "thread 1 pause=@\nalloc a 4MiB device=1\nthread 2\nalloc b 256");
}

TEST_F(Schedules, AnUnpinWakesAWaiter) {
  expect_to_pass_with_any_pause(
      "capacity 2MiB\nconfig retry_timeout_ms:10000\n"
      "alloc gap 512KiB\nalloc a 512KiB movable\npin a\nfree gap\n"
      "thread 1 pause=@\nalloc b 1536KiB\nthread 2\nunpin a\n"
      "thread 0\nprobe 0\nexpect ok requested=2MiB waited_ms=0");
}

TEST_F(Schedules, ARequestThatLeavesBackedSpaceOverWakesAWaiter) {
  expect_to_pass_with_any_pause(
      "capacity 8MiB\nconfig retry_timeout_ms:10000,remap:False,growth_padding:3MiB\n"
      "probe 7MiB stream=1\nalloc a 32\nalloc b 1MiB\n"
      "thread 1 pause=@\nalloc c 1MiB\nthread 2\nalloc d 6MiB");
}

TEST_F(Schedules, ATrimWakesAWaiter) {
  expect_to_pass_with_any_pause(
      "capacity 6MiB\nconfig retry_timeout_ms:10000,remap:False\n"
      "alloc a 2MiB\nalloc b 256\nfree a\nthread 1 pause=@\nalloc c 4MiB\nthread 2\ntrim\n"
      "thread 0\nprobe 0\nexpect ok requested>=4MiB waited_ms=0");
}

TEST_F(Schedules, ACompactionWakesAWaiter) {
  expect_to_pass_with_any_pause(
      "capacity 2MiB\nconfig retry_timeout_ms:10000,native_compact:False\n"
      "alloc gap 512KiB\nalloc a 512KiB movable\nfree gap\n"
      "thread 1 pause=@\nalloc b 1536KiB\nthread 2\ncompact\n"
      "thread 0\nprobe 0\nexpect ok requested=2MiB waited_ms=0");
}

TEST_F(Schedules, RetiringAStreamOutwaitsAThreadThatIsWaitingForIt) {
  expect_to_pass_with_any_pause(
      "probe 1 stream=1\nthread 1 pause=@\ntrim\nthread 2\nretire stream=1");
}

TEST_F(Schedules, RetiringTheLegacyStreamVouchesForNoWorkThatCameAfterItsWait) {
  expect_to_pass_with_any_pause(
      "alloc a 2MiB\nthread 1 pause=@\nretire stream=0\nthread 2\nuse a\nfree a\n"
      "thread 0\nalloc b 2MiB stream=1");
}

TEST_F(Schedules, ThreadsThatOnlyChangeTheOrderAreShrunkAway) {
  const Program threaded =
      parse_program("vmmref-program 1\nthread 1 pause=1\ntrim\nthread 2\ncompact");
  const Program reordered = parse_program("vmmref-program 1\ncompact\ntrim");
  const auto fails = [&](const Program& program) {
    return program.ops == threaded.ops || program.ops == reordered.ops;
  };
  EXPECT_EQ(shrink(threaded, fails).ops, reordered.ops);
}

TEST_F(Schedules, AWaitThatNobodyEndsTakesItsWholeTime) {
  expect_to_pass_with_any_pause(
      "capacity 2MiB\nconfig retry_timeout_ms:10000\nalloc a 1\n"
      "thread 1 pause=@\nalloc b 2MiB\nthread 2\nread-stats\nthread 1\nexpect oom "
      "waited_ms>=10000");
}

}  // namespace
}  // namespace vmmref
