// Streams, events, and which calls wait.
#include <thread>

#include "conformance/conformance.h"

namespace vmmref {
namespace {

TEST_P(Conformance, AnEventNeverRecordedIsDone) {
  const Event event = create_event();
  EXPECT_TRUE(legal(driver->query_event(0, event)));
  EXPECT_TRUE(legal(driver->synchronize_event(0, event)));
  EXPECT_TRUE(legal(driver->wait_event(0, create_stream(), event)));
}

TEST_P(Conformance, AnEventBehindRunningWorkIsNotReady) {
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(driver->query_event(0, event), Result::not_ready));
  EXPECT_TRUE(legal(driver->synchronize_event(0, event)));
  EXPECT_TRUE(legal(driver->query_event(0, event)));
}

TEST_P(Conformance, AnEventStandsForItsLastRecording) {
  const Stream idle = create_stream();
  const Stream busy = create_stream();
  const Event event = keep_busy(busy);
  const Event witness = create_event();
  must(driver->record_event(0, witness, busy));
  EXPECT_TRUE(legal(driver->record_event(0, event, idle)));
  EXPECT_TRUE(legal(driver->synchronize_event(0, event)));
  EXPECT_TRUE(is_running(witness));
  EXPECT_TRUE(legal(driver->record_event(0, event, busy)));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, TheNullEventIsRefused) {
  EXPECT_TRUE(misuse(driver->query_event(0, Event::none), Result::invalid_handle));
  EXPECT_TRUE(misuse(driver->record_event(0, Event::none, Stream::legacy), Result::invalid_handle));
  EXPECT_TRUE(misuse(driver->destroy_event(0, Event::none), Result::invalid_handle));
}

TEST_P(Conformance, WaitEventOrdersOneStreamAfterAnother) {
  const Address base = backed(kPage);
  const Stream writer = create_stream();
  const Stream next = create_stream();
  const Event event = keep_busy(writer);
  must(driver->fill(0, base, kPage, kRed, writer));
  must(driver->record_event(0, event, writer));
  EXPECT_TRUE(legal(driver->wait_event(0, next, event)));
  EXPECT_TRUE(legal(driver->fill(0, base, kPage, kBlue, next)));
  EXPECT_TRUE(is_running(event)) << "the host does not wait";
  EXPECT_EQ(wrong_bytes(base, kPage, kBlue), 0U);
}

TEST_P(Conformance, WritesOnUnorderedStreamsRace) {
  const Address base = backed(kPage);
  const Stream writer = create_stream();
  const Stream next = create_stream();
  keep_busy(writer);
  must(driver->fill(0, base, kPage, kRed, writer));
  EXPECT_TRUE(races(driver->fill(0, base, kPage, kBlue, next)));
  EXPECT_GT(wrong_bytes(base, kPage, kBlue), 0U);
}

TEST_P(Conformance, AWaitOutlivesItsEvent) {
  const Stream waiter = create_stream();
  const Event behind_wait = create_event();
  const Event event = keep_busy(create_stream());
  must(driver->wait_event(0, waiter, event));
  EXPECT_TRUE(legal(driver->record_event(0, event, Stream::legacy)));
  EXPECT_TRUE(legal(destroy_event(event)));
  must(driver->record_event(0, behind_wait, waiter));
  EXPECT_TRUE(is_running(behind_wait));
}

TEST_P(Conformance, DestroyingAStreamNeitherWaitsNorCancels) {
  const Address base = backed(kPage);
  const Stream stream = create_stream();
  const Event event = keep_busy(stream);
  must(driver->fill(0, base, kPage, kRed, stream));
  EXPECT_TRUE(legal(destroy_stream(stream)));
  EXPECT_TRUE(is_running(event));
  EXPECT_EQ(wrong_bytes(base, kPage, kRed), 0U);
}

TEST_P(Conformance, SynchronizingAStreamWaitsForThatStreamAlone) {
  const Stream idle = create_stream();
  const Stream busy = create_stream();
  const Event event = keep_busy(busy);
  EXPECT_TRUE(legal(driver->synchronize_stream(0, idle)));
  EXPECT_TRUE(legal(driver->synchronize_stream(0, Stream::legacy)));
  EXPECT_TRUE(is_running(event));
  EXPECT_TRUE(legal(driver->synchronize_stream(0, busy)));
  EXPECT_FALSE(is_running(event));
}

TEST_P(Conformance, SynchronizingTheLegacyStreamWaitsForBlockingStreams) {
  const Event event = keep_busy(create_stream(StreamKind::blocking));
  EXPECT_TRUE(legal(driver->synchronize_stream(0, Stream::legacy)));
  EXPECT_FALSE(is_running(event));
}

TEST_P(Conformance, SynchronizingABlockingStreamDoesNotWaitForTheLegacyStream) {
  const Stream stream = create_stream(StreamKind::blocking);
  const Event event = keep_busy(Stream::legacy);
  EXPECT_TRUE(legal(driver->synchronize_stream(0, stream)));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, TheDefaultStreamsCannotBeDestroyed) {
  EXPECT_TRUE(misuse(destroy_stream(Stream::legacy), Result::invalid_handle));
  EXPECT_TRUE(misuse(destroy_stream(Stream::per_thread), Result::invalid_handle));
}

TEST_P(Conformance, SynchronizingTheDeviceWaitsForEveryStream) {
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(driver->synchronize_device(0)));
  EXPECT_FALSE(is_running(event));
}

TEST_P(Conformance, AnEventOnTheLegacyStreamComesAfterBlockingStreams) {
  const Event event = create_event();
  keep_busy(create_stream(StreamKind::blocking));
  must(driver->record_event(0, event, Stream::legacy));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, AnEventOnABlockingStreamComesAfterTheLegacyStream) {
  const Stream stream = create_stream(StreamKind::blocking);
  const Event event = create_event();
  keep_busy(Stream::legacy);
  must(driver->record_event(0, event, stream));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, EachThreadHasItsOwnPerThreadStream) {
  const Event event = keep_busy(Stream::per_thread);
  std::thread([&] {
    EXPECT_TRUE(legal(driver->synchronize_stream(0, Stream::per_thread)));
  }).join();
  EXPECT_TRUE(is_running(event));
  EXPECT_TRUE(legal(driver->synchronize_stream(0, Stream::per_thread)));
  EXPECT_FALSE(is_running(event));
}

TEST_P(Conformance, ThePerThreadStreamIsABlockingStream) {
  const Event event = keep_busy(Stream::per_thread);
  EXPECT_TRUE(legal(driver->synchronize_stream(0, Stream::legacy)));
  EXPECT_FALSE(is_running(event));
}

TEST_P(Conformance, ALegacyCopyDoesNotWaitForANonBlockingStream) {
  const Address base = backed(2 * kPage);
  const Stream stream = create_stream(StreamKind::non_blocking);
  write(base, kPage, kRed);
  keep_busy(stream);
  must(driver->fill(0, base, kPage, kBlue, stream));
  EXPECT_TRUE(races(driver->copy(0, {base, base + kPage, kPage}, Stream::legacy)));
  EXPECT_GT(wrong_bytes(base + kPage, kPage, kBlue), 0U);
}

TEST_P(Conformance, ALegacyCopyWaitsForABlockingStream) {
  const Address base = backed(2 * kPage);
  const Stream stream = create_stream(StreamKind::blocking);
  write(base, kPage, kRed);
  keep_busy(stream);
  must(driver->fill(0, base, kPage, kBlue, stream));
  EXPECT_TRUE(legal(driver->copy(0, {base, base + kPage, kPage}, Stream::legacy)));
  EXPECT_EQ(wrong_bytes(base + kPage, kPage, kBlue), 0U);
}

TEST_P(Conformance, CreateDoesNotWait) {
  const Event event = keep_busy(create_stream());
  create(kPage);
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, MapAndSetAccessDoNotWait) {
  const Address base = reserve(kPage);
  const Memory memory = create(kPage);
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(driver->map(0, base, kPage, 0, memory)));
  EXPECT_TRUE(legal(driver->set_access(0, base, kPage)));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, UnmapDoesNotWait) {
  const Address base = backed(kPage);
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(driver->unmap(0, base, kPage)));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, ReleaseDoesNotWait) {
  const Memory memory = create(kPage);
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(release(memory)));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, ReserveAndAddressFreeDoNotWait) {
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(free_addresses(reserve(GiB), GiB)));
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, MemAllocDoesNotWait) {
  const Event event = keep_busy(create_stream());
  allocate(kPage);
  EXPECT_TRUE(is_running(event));
}

TEST_P(Conformance, MemFreeWaitsForTheDevice) {
  const Address address = allocate(kPage);
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(free(address)));
  EXPECT_FALSE(is_running(event));
}

TEST_P(Conformance, MemFreeOfASmallBlockWaitsToo) {
  allocate(512);
  const Address address = allocate(512);
  const Event event = keep_busy(create_stream());
  EXPECT_TRUE(legal(free(address)));
  EXPECT_FALSE(is_running(event));
}

}  // namespace
}  // namespace vmmref
