// The mirror, with a second mock as its real side, and once over a GPU.
#include <array>
#include <optional>

#include "conformance/conformance.h"
#include "driver/mirror/mirror_driver.h"

namespace vmmref {
namespace {

constexpr std::chrono::microseconds kMoment{100};

Address backed(Testbed& driver, Bytes bytes, Address hint = 0) {
  Address base = 0;
  Memory memory = Memory::none;
  must(driver.reserve(0, bytes, 0, hint, base));
  must(driver.create(0, bytes, memory));
  must(driver.map(0, base, bytes, 0, memory));
  must(driver.set_access(0, base, bytes));
  return base;
}

/// Takes a pattern through both kinds of memory and two streams, and counts what arrives wrong.
Bytes wrong_bytes_after_a_tour(Testbed& driver) {
  const Address base = backed(driver, 2 * kPage);
  Address block = 0;
  Stream stream = Stream::legacy;
  Event event = Event::none;
  must(driver.allocate(0, MiB, block));
  must(driver.create_stream(0, StreamKind::non_blocking, stream));
  must(driver.create_event(0, event));
  must(driver.use(0, block, MiB, kMoment, stream));
  must(driver.fill(0, block, MiB, kRed, stream));
  must(driver.record_event(0, event, stream));
  must(driver.wait_event(0, Stream::legacy, event));
  must(driver.copy(0, {block, base + 512, MiB}, Stream::legacy));
  must(driver.synchronize_stream(0, Stream::legacy));
  must(driver.query_event(0, event));
  must(driver.move(0, std::array{Copy{base + 512, base, MiB}}));
  must(driver.compare(0, base, MiB, kRed, stream));
  Bytes wrong = 0;
  must(driver.take_wrong_bytes(0, wrong));
  return wrong;
}

class Mirror : public testing::Test {
 protected:
  Mirror() {
    // So that no handle of one side is right on the other by chance.
    Memory memory = Memory::none;
    Stream stream = Stream::legacy;
    Event event = Event::none;
    must(real.create(0, kPage, memory));
    must(real.release(0, memory));
    must(real.create_stream(0, StreamKind::blocking, stream));
    must(real.destroy_stream(0, stream));
    must(real.create_event(0, event));
    must(real.destroy_event(0, event));
    must(mirror->open(0, info));
  }

  void TearDown() override {
    mirror.reset();
    const Ledger ledger = real.ledger(0);
    EXPECT_EQ(ledger.held_bytes + ledger.address_bytes + ledger.events, 0U);
    for (const Note& note : real.take_notes()) ADD_FAILURE() << "real: " << note.text;
    for (const Note& note : mock.take_notes()) ADD_FAILURE() << "mock: " << note.text;
  }

  Event event_behind_work() {
    Event event = Event::none;
    must(mirror->create_event(0, event));
    must(mirror->use(0, 0, 0, kMoment, Stream::legacy));
    must(mirror->record_event(0, event, Stream::legacy));
    return event;
  }

  MockDriver real{{.capacity_bytes = 16 * MiB, .descending_addresses = true}};
  MockDriver mock{{.capacity_bytes = 64 * MiB}};
  std::optional<MirrorDriver> mirror{std::in_place, real, mock};
  DeviceInfo info;
};

TEST_F(Mirror, TranslatesAddressesHandlesStreamsAndEvents) {
  EXPECT_EQ(wrong_bytes_after_a_tour(*mirror), 0U);
  EXPECT_EQ(real.ledger(0).held_bytes, mock.ledger(0).held_bytes);
}

TEST_F(Mirror, ShowsTheMocksDeviceAndTheSmallerFreeMemory) {
  Bytes bytes = 0;
  EXPECT_EQ(info.total_bytes, 64 * MiB);
  EXPECT_EQ(&mirror->clock(), &mock.clock());
  must(mirror->free_bytes(0, bytes));
  EXPECT_EQ(bytes, 16 * MiB);
  mock.occupy(0, 60 * MiB);
  must(mirror->free_bytes(0, bytes));
  EXPECT_EQ(bytes, 4 * MiB);
}

TEST_F(Mirror, GivesBackOnBothSides) {
  const Address base = backed(*mirror, kPage);
  std::vector<Memory> handles;
  mock.list_handles(0, handles);
  Address block = 0;
  Stream stream = Stream::legacy;
  must(mirror->allocate(0, KiB, block));
  must(mirror->create_stream(0, StreamKind::blocking, stream));
  must(mirror->destroy_stream(0, stream));
  must(mirror->destroy_event(0, event_behind_work()));
  must(mirror->free(0, block));
  must(mirror->unmap(0, base, kPage));
  must(mirror->release(0, handles.at(0)));
  must(mirror->free_addresses(0, base, kPage));
  const Ledger ledger = real.ledger(0);
  EXPECT_EQ(ledger.held_bytes + ledger.address_bytes + ledger.events, 0U);
}

TEST_F(Mirror, WhatTheMockRefusesNeverReachesTheRealDriver) {
  const std::uint64_t calls = real.calls();
  Memory memory = Memory::none;
  mock.inject({.call = Call::create});
  EXPECT_EQ(mirror->create(0, kPage, memory), Result::out_of_memory);
  EXPECT_EQ(mirror->release(0, Memory{77}), Result::invalid_value);
  EXPECT_EQ(mock.take_notes().size(), 1U);
  EXPECT_EQ(real.calls(), calls);
}

TEST_F(Mirror, ARealOomIsUndoneWithoutCountingOrMeetingFaults) {
  Memory memory = Memory::none;
  Address address = 0;
  mock.inject({.call = Call::release});
  mock.inject({.call = Call::free});
  const std::uint64_t calls = mock.calls();
  EXPECT_EQ(mirror->create(0, 32 * MiB, memory), Result::out_of_memory);
  EXPECT_EQ(mirror->allocate(0, 32 * MiB, address), Result::out_of_memory);
  EXPECT_EQ(mock.ledger(0).held_bytes, 0U);
  EXPECT_EQ(mock.calls(), calls + 2);
  EXPECT_EQ(mock.faults_fired(), 0U);
}

TEST_F(Mirror, EveryAcquiringCallIsUndone) {
  Address base = 0;
  Memory memory = Memory::none;
  Event event = Event::none;
  Stream stream = Stream::legacy;
  must(mirror->reserve(0, kPage, 0, 0, base));
  must(mirror->create(0, kPage, memory));
  real.inject({.persistent = true});
  EXPECT_EQ(mirror->map(0, base, kPage, 0, memory), Result::out_of_memory);
  EXPECT_EQ(mirror->reserve(0, kPage, 0, 0, base), Result::out_of_memory);
  EXPECT_EQ(mirror->create_event(0, event), Result::out_of_memory);
  EXPECT_EQ(mirror->create_stream(0, StreamKind::blocking, stream), Result::out_of_memory);
  real.heal();
  EXPECT_EQ(mock.ledger(0).address_bytes, kPage);
  EXPECT_EQ(mock.ledger(0).events, 0U);
  EXPECT_EQ(mirror->map(0, base, kPage, 0, memory), Result::success);
}

TEST_F(Mirror, UndoingLeavesPausedFaultsPaused) {
  Memory memory = Memory::none;
  mock.inject({.persistent = true});
  mock.pause_faults(true);
  EXPECT_EQ(mirror->create(0, 32 * MiB, memory), Result::out_of_memory);
  EXPECT_EQ(mirror->create(0, kPage, memory), Result::success);
}

TEST_F(Mirror, AnyOtherDisagreementIsNotedAndGivesTheRealCode) {
  real.inject({.call = Call::synchronize_device, .code = Result::not_permitted});
  EXPECT_EQ(mirror->synchronize_device(0), Result::not_permitted);
  const std::vector<Note> notes = mock.take_notes();
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_EQ(notes[0].kind, Note::Kind::misuse);
  EXPECT_NE(notes[0].text.find("cuCtxSynchronize"), std::string::npos);
}

TEST_F(Mirror, AnEventIsDoneWhenTheRealOneIs) {
  const Event event = event_behind_work();
  EXPECT_EQ(mirror->query_event(0, event), Result::not_ready);
  real.finish_work(0, Stream::legacy);
  EXPECT_EQ(mirror->query_event(0, event), Result::success);
  EXPECT_TRUE(mock.is_synchronized(0, Stream::legacy));
}

TEST_F(Mirror, TheRealEventIsWaitedForIfTheMockRanAhead) {
  const Event event = event_behind_work();
  mock.finish_work(0, Stream::legacy);
  EXPECT_EQ(mirror->query_event(0, event), Result::success);
  EXPECT_TRUE(real.is_synchronized(0, Stream::legacy));
}

TEST_F(Mirror, WrongBytesAreTheRealDriversCount) {
  const Address base = backed(*mirror, kPage);
  std::vector<Mapping> mappings;
  real.list_mappings(0, mappings);
  must(mirror->fill(0, base, kPage, kRed, Stream::legacy));
  must(real.fill(0, mappings.at(0).address, 100, kBlue, Stream::legacy));
  must(mirror->compare(0, base, kPage, kRed, Stream::legacy));
  Bytes wrong = 0;
  must(mirror->take_wrong_bytes(0, wrong));
  EXPECT_EQ(wrong, 100U);
}

TEST_F(Mirror, AKernelThatDiesOnTheMockSparesTheRealDevice) {
  const Address base = backed(*mirror, kPage);
  must(mirror->unmap(0, base, kPage));
  must(mirror->fill(0, base, kPage, kRed, Stream::legacy));
  EXPECT_EQ(mirror->synchronize_device(0), Result::illegal_address);
  EXPECT_EQ(mock.take_notes().size(), 1U);
  EXPECT_FALSE(real.is_lost(0));
}

TEST_F(Mirror, ARangeOverReservationsThatAdjoinOnlyOnTheMockIsNoted) {
  const Address base = backed(*mirror, kPage);
  ASSERT_EQ(backed(*mirror, kPage), base + kPage);
  EXPECT_EQ(mirror->fill(0, base, 2 * kPage, kRed, Stream::legacy), Result::not_supported);
  EXPECT_EQ(mock.take_notes().size(), 1U);
}

TEST_F(Mirror, AHintKeepsReservationsAdjoiningOnBothSides) {
  const Address upper = backed(*mirror, kPage, 16 * TiB);
  ASSERT_EQ(backed(*mirror, kPage, upper - kPage), upper - kPage);
  EXPECT_EQ(mirror->fill(0, upper - kPage, 2 * kPage, kRed, Stream::legacy), Result::success);
}

TEST(MirrorOverCuda, AgreesWithTheMockAndGivesEverythingBack) {
  std::string why_not;
  Testbed* gpu = shared_cuda_driver(why_not);
  if (gpu == nullptr) GTEST_SKIP() << why_not;
  std::array<Bytes, 2> free_bytes{};
  // The first round also pays for what the driver sets up once.
  for (Bytes& bytes : free_bytes) {
    MockDriver mock;
    DeviceInfo info;
    {
      MirrorDriver mirror(*gpu, mock);
      must(mirror.open(0, info));
      EXPECT_EQ(wrong_bytes_after_a_tour(mirror), 0U);
    }
    EXPECT_TRUE(mock.take_notes().empty());
    must(gpu->free_bytes(0, bytes));
  }
  EXPECT_EQ(free_bytes[0], free_bytes[1]);
}

}  // namespace
}  // namespace vmmref
