// The allocator under running work, on the mock and on a real GPU. Each test keeps a stream busy
// and then looks at the bytes, so that on hardware a missing wait shows as wrong data.
#include <gtest/gtest.h>

#include "support/settings.h"
#include "vmmref/allocator.h"
#include "vmmref/cuda_driver.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

constexpr std::chrono::milliseconds kLong{300};
constexpr Bytes kSize = 64 * MiB;

class Streams : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      gpu_ = GetParam() == "mock" ? std::make_unique<MockDriver>() : load_cuda_driver();
    } catch (const NoGpu& reason) {
      GTEST_SKIP() << reason.what();
    }
    DeviceInfo info;
    ok(gpu_->open(0, info));
    for (Stream* stream : {&one_, &two_, &three_})
      ok(gpu_->create_stream(0, StreamKind::non_blocking, *stream));
  }

  void TearDown() override {
    if (!gpu_) return;
    Bytes wrong = 0;
    ok(gpu_->take_wrong_bytes(0, wrong));
    EXPECT_EQ(wrong, 0U);
    allocator_.reset();
    if (auto* mock = dynamic_cast<MockDriver*>(gpu_.get())) {
      for (const Note& note : mock->take_notes()) ADD_FAILURE() << note.text;
    }
  }

  static void ok(Result result) { EXPECT_EQ(result, Result::success); }
  static void ok(const Status& status) { EXPECT_TRUE(status.ok()) << status.message(); }
  Allocator& start(const char* text) { return allocator_.emplace(*gpu_, settings(text)); }

  /// Writes a pattern and reads it back, but only after the stream has been busy for long.
  void use_late(Address address, Bytes bytes, Stream stream) {
    ok(gpu_->use(0, address, bytes, kLong, stream));
    ok(gpu_->fill(0, address, bytes, Tag{++last_tag_}, stream));
    ok(gpu_->compare(0, address, bytes, Tag{last_tag_}, stream));
  }

  /// Writes a pattern now, and expects it to be there once everything has run.
  void use_and_keep(Address address, Bytes bytes, Stream stream) {
    ok(gpu_->fill(0, address, bytes, Tag{++last_tag_}, stream));
    ok(gpu_->synchronize_device(0));
    ok(gpu_->compare(0, address, bytes, Tag{last_tag_}, stream));
  }

  bool is_busy(Stream stream) {
    Event event{};
    ok(gpu_->create_event(0, event));
    ok(gpu_->record_event(0, event, stream));
    const bool busy = gpu_->query_event(0, event) == Result::not_ready;
    ok(gpu_->destroy_event(0, event));
    return busy;
  }

  std::unique_ptr<Testbed> gpu_;
  std::optional<Allocator> allocator_;
  Stream one_{}, two_{}, three_{};
  std::uint64_t last_tag_ = 0;
};

TEST_P(Streams, TheSameStreamReusesABlockWithoutWaiting) {
  Allocator& allocator = start("");
  const Address first = allocator.allocate({kSize, one_}).value();
  use_late(first, kSize, one_);
  ok(allocator.free(first));
  EXPECT_EQ(allocator.allocate({kSize, one_}).value(), first);
  EXPECT_TRUE(is_busy(one_));
  use_and_keep(first, kSize, one_);
}

TEST_P(Streams, AnotherStreamGetsOtherMemoryWithoutWaitingAndTheBlockOnceItIsDone) {
  Allocator& allocator = start("");
  const Address first = allocator.allocate({kSize, one_}).value();
  use_late(first, kSize, one_);
  ok(allocator.free(first));
  const Address second = allocator.allocate({kSize, two_}).value();
  EXPECT_NE(second, first);
  EXPECT_TRUE(is_busy(one_));
  use_and_keep(second, kSize, two_);
  EXPECT_EQ(allocator.allocate({kSize, three_}).value(), first);
}

TEST_P(Streams, AStreamRecordedInsideABlockHoldsItBack) {
  Allocator& allocator = start("");
  const Address first = allocator.allocate({kSize, one_}).value();
  ok(allocator.record_stream(first + kSize - 1, two_));
  use_late(first, kSize, two_);
  ok(allocator.free(first));
  const Address second = allocator.allocate({kSize, one_}).value();
  EXPECT_NE(second, first);
  use_and_keep(second, kSize, one_);
}

TEST_P(Streams, AFullDeviceWaitsForThePendingFreeAndForNothingElse) {
  Allocator& allocator = start("limit:64MiB");
  const Address first = allocator.allocate({kSize, one_}).value();
  ok(gpu_->use(0, 0, 0, 4 * kLong, three_));
  use_late(first, kSize, one_);
  ok(allocator.free(first));
  EXPECT_EQ(allocator.allocate({kSize, two_}).value(), first);
  EXPECT_TRUE(is_busy(three_));
  use_and_keep(first, kSize, two_);
}

TEST_P(Streams, RemapComesAfterWorkOnThePages) {
  Allocator& allocator = start("limit:130MiB");
  const Address first = allocator.allocate({kSize, one_}).value();
  ASSERT_TRUE(allocator.allocate({2 * MiB}).ok());
  use_late(first, kSize, one_);
  ok(allocator.free(first));
  const Address second = allocator.allocate({2 * kSize, one_}).value();
  EXPECT_EQ(allocator.stats().remapped_bytes, kSize);
  use_and_keep(second, 2 * kSize, one_);
}

TEST_P(Streams, TrimComesAfterWorkOnARecordedStream) {
  Allocator& allocator = start("");
  const Address first = allocator.allocate({kSize}).value();
  ok(allocator.record_stream(first, two_));
  use_late(first, kSize, two_);
  ok(allocator.free(first));
  ok(allocator.trim());
  EXPECT_FALSE(is_busy(two_));
  EXPECT_EQ(allocator.stats().reserved_bytes.current, 0U);
}

TEST_P(Streams, CompactionSlidesAGibibyteBy512BytesAfterItsLateWriteAndKeepsEveryByte) {
  Allocator& allocator = start("limit:1026MiB");
  const Address gap = allocator.allocate({512}).value();
  const Handle block = allocator.allocate_movable({1 * GiB, one_}).value();
  use_late(gap + 512, 1 * GiB, one_);
  ok(allocator.free(gap));
  ASSERT_EQ(allocator.compact().value().size(), 1U);
  ASSERT_EQ(allocator.address(block).value(), gap);
  ok(gpu_->compare(0, gap, 1 * GiB, Tag{last_tag_}, two_));
}

TEST_P(Streams, CompactionClosesAnUnbackedHoleWithNoPageToSpare) {
  Allocator& allocator = start("limit:72MiB");
  ASSERT_TRUE(allocator.allocate_movable({1 * MiB}).ok());
  const Address gap = allocator.allocate({4 * MiB}).value();
  const Handle block = allocator.allocate_movable({kSize, one_}).value();
  ok(allocator.free(gap));
  ok(allocator.trim());
  // Too large for the hole, so it takes the page that the trim gave back to the tail.
  ASSERT_TRUE(allocator.allocate_movable({4 * MiB + 512}).ok());
  use_late(allocator.address(block).value(), kSize, one_);
  ASSERT_TRUE(allocator.compact().ok());
  ok(gpu_->compare(0, allocator.address(block).value(), kSize, Tag{last_tag_}, two_));
  EXPECT_GE(allocator.stats().remapped_bytes, 2 * kSize);
}

TEST_P(Streams, ARetiredStreamCanBeDestroyed) {
  Allocator& allocator = start("");
  const Address freed = allocator.allocate({kSize, one_}).value();
  const Address kept = allocator.allocate({kSize, one_}).value();
  use_late(freed, kSize, one_);
  ok(allocator.free(freed));
  ok(allocator.retire_stream(one_));
  ok(gpu_->destroy_stream(0, one_));
  EXPECT_EQ(allocator.allocate({kSize, two_}).value(), freed);
  ok(allocator.free(kept));
  ok(allocator.trim());
}

TEST_P(Streams, TheSystemPathWaitsWhenItFrees) {
  Allocator& allocator = start("system_path:True,alignment:4KiB");
  const Address first = allocator.allocate({kSize, one_}).value();
  EXPECT_EQ(first % 4096, 0U);
  use_late(first, kSize, one_);
  ok(allocator.free(first));
  use_and_keep(allocator.allocate({kSize, two_}).value(), kSize, two_);
}

TEST_P(Streams, ADryRunKnowsTheLastPageOfTheDevice) {
  Allocator& allocator = start("segment_size_mb:512");
  Bytes free = 0;
  ok(gpu_->free_bytes(0, free));
  const Bytes most = (free - 16 * MiB) / (512 * MiB) * (512 * MiB);
  for (const Bytes bytes : {most + 1 * GiB, most + 512 * MiB, most}) {
    const PlannedRequest planned{{bytes}};
    const bool fits = allocator.fits({&planned, 1}).value();
    const Expected<Address> address = allocator.allocate({bytes});
    EXPECT_EQ(fits, address.ok());
    ok(allocator.free(address.ok() ? address.value() : 0));
    EXPECT_TRUE(fits || (bytes > most && address.status().code() == Status::Code::out_of_memory));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Streams, testing::Values("mock", "cuda"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace vmmref
