// Devices, reservations, handles and cuMemAlloc.
#include "conformance/conformance.h"

namespace vmmref {
namespace {

TEST_P(Conformance, GranularityIs2MiB) {
  EXPECT_EQ(info.granularity_bytes, kPage);
  EXPECT_TRUE(info.has_vmm);
  EXPECT_LE(free_bytes(), info.total_bytes);
}

TEST_P(Conformance, OpeningAgainTakesNothing) {
  const Bytes before = free_bytes();
  DeviceInfo again;
  EXPECT_TRUE(legal(driver->open(0, again)));
  EXPECT_EQ(again.total_bytes, info.total_bytes);
  EXPECT_EQ(free_bytes(), before);
}

TEST_P(Conformance, ADeviceThatDoesNotExistIsRefused) {
  EXPECT_TRUE(legal(driver->open(-1, info), Result::invalid_device));
  EXPECT_TRUE(legal(driver->open(driver->device_count(), info), Result::invalid_device));
}

TEST_P(Conformance, ReserveRefusesZeroBytes) {
  Address base = 0;
  EXPECT_TRUE(refused(driver->reserve(0, 0, 0, 0, base)));
}

TEST_P(Conformance, ReserveRefusesASizeOffTheGranularity) {
  Address base = 0;
  EXPECT_TRUE(refused(driver->reserve(0, 4 * KiB, 0, 0, base)));
  EXPECT_TRUE(refused(driver->reserve(0, 3 * MiB, 0, 0, base)));
}

TEST_P(Conformance, ReserveRefusesAnAlignmentThatIsNoPowerOfTwo) {
  Address base = 0;
  EXPECT_TRUE(refused(driver->reserve(0, 6 * MiB, 6 * MiB, 0, base)));
}

TEST_P(Conformance, ReservationsAreAlignedToTheGranularityOrAsAsked) {
  EXPECT_EQ(reserve(kPage) % kPage, 0U);
  EXPECT_EQ(reserve(kPage, 4 * KiB) % kPage, 0U);
  EXPECT_EQ(reserve(kPage, GiB) % GiB, 0U);
}

TEST_P(Conformance, AddressesRunOutBetween64And128TiB) {
  for (const Bytes bytes : {TiB, 16 * TiB, 64 * TiB}) {
    EXPECT_TRUE(legal(free_addresses(reserve(bytes), bytes)));
  }
  Address base = 0;
  EXPECT_TRUE(legal(driver->reserve(0, 128 * TiB, 0, 0, base), Result::out_of_memory));
}

TEST_P(Conformance, ReservingTakesNoMemory) {
  const Bytes before = free_bytes();
  reserve(TiB);
  EXPECT_EQ(free_bytes(), before);
}

TEST_P(Conformance, AHintThatIsTakenGivesAnotherAddress) {
  const Address taken = reserve(kPage);
  EXPECT_NE(reserve(kPage, 0, taken), taken);
}

TEST_P(Conformance, AHintThatIsFreeIsFollowed) {
  const Address base = reserve(4 * GiB);
  must(free_addresses(base, 4 * GiB));
  EXPECT_EQ(reserve(GiB, 0, base + GiB), base + GiB);
}

TEST_P(Conformance, ReserveRefusesAHintOffTheGranularity) {
  Address base = 0;
  EXPECT_TRUE(refused(driver->reserve(0, kPage, 0, reserve(GiB) + 4 * KiB, base)));
}

TEST_P(Conformance, AddressFreeRefusesALiveMapping) {
  const Address base = backed(kPage);
  EXPECT_TRUE(refused(free_addresses(base, kPage)));
}

TEST_P(Conformance, AddressFreeRefusesHalfAReservation) {
  const Address base = reserve(2 * kPage);
  EXPECT_TRUE(refused(free_addresses(base, kPage)));
  EXPECT_TRUE(refused(free_addresses(base + kPage, kPage)));
}

TEST_P(Conformance, AddressFreeRefusesASecondTime) {
  const Address base = reserve(kPage);
  EXPECT_TRUE(legal(free_addresses(base, kPage)));
  EXPECT_TRUE(refused(free_addresses(base, kPage)));
}

TEST_P(Conformance, CreateRefusesZeroBytes) {
  Memory memory = Memory::none;
  EXPECT_TRUE(refused(driver->create(0, 0, memory)));
}

TEST_P(Conformance, CreateRefusesASizeOffTheGranularity) {
  Memory memory = Memory::none;
  EXPECT_TRUE(refused(driver->create(0, MiB, memory)));
}

TEST_P(Conformance, CreatingTooMuchIsOutOfMemoryAndHarmless) {
  Memory memory = Memory::none;
  EXPECT_TRUE(legal(driver->create(0, TiB, memory), Result::out_of_memory));
  EXPECT_TRUE(legal(release(create(kPage))));
}

TEST_P(Conformance, CreateTakesMemoryBeforeAnyMap) {
  const Bytes before = free_bytes();
  const Memory memory = create(GiB);
  EXPECT_EQ(before - free_bytes(), GiB);
  EXPECT_TRUE(legal(release(memory)));
  EXPECT_EQ(free_bytes(), before);
}

TEST_P(Conformance, AFullDeviceReportsALittleFreeAndStillMaps) {
  const Address base = reserve(kPage);
  const Memory memory = create(kPage);
  exhaust_device();
  EXPECT_GT(free_bytes(), 0U);
  EXPECT_LT(free_bytes(), 2 * kPage);
  EXPECT_TRUE(legal(driver->map(0, base, kPage, 0, memory)));
  EXPECT_TRUE(legal(driver->set_access(0, base, kPage)));
}

TEST_P(Conformance, MemoryReturnsOnlyWhenReleasedAndUnmapped) {
  const Address base = reserve(GiB);
  const Memory memory = map_new(base, GiB);
  must(driver->set_access(0, base, GiB));
  const Bytes before = free_bytes();
  EXPECT_TRUE(legal(release(memory)));
  EXPECT_EQ(free_bytes(), before);
  write(base, GiB, kRed);
  EXPECT_EQ(wrong_bytes(base, GiB, kRed), 0U);
  EXPECT_TRUE(legal(driver->unmap(0, base, GiB)));
  EXPECT_EQ(free_bytes() - before, GiB);
}

TEST_P(Conformance, ReleaseRefusesASecondTime) {
  const Memory memory = create(kPage);
  EXPECT_TRUE(legal(release(memory)));
  EXPECT_TRUE(refused(release(memory)));
}

TEST_P(Conformance, ReleaseRefusesASecondTimeWhileMapped) {
  const Memory memory = map_new(reserve(kPage));
  EXPECT_TRUE(legal(release(memory)));
  EXPECT_TRUE(refused(release(memory)));
}

TEST_P(Conformance, ReleaseRefusesHandleZero) { EXPECT_TRUE(refused(release(Memory::none))); }

TEST_P(Conformance, MemAllocRefusesZeroBytes) {
  Address address = 0;
  EXPECT_TRUE(legal(driver->allocate(0, 0, address), Result::invalid_value));
}

TEST_P(Conformance, MemAllocOfTooMuchIsOutOfMemory) {
  Address address = 0;
  EXPECT_TRUE(legal(driver->allocate(0, TiB, address), Result::out_of_memory));
}

TEST_P(Conformance, MemAllocAlignsSmallBlocksTo512BytesAndLargeOnesToAPage) {
  for (const Bytes bytes : {Bytes{1}, Bytes{1}, Bytes{513}, 3 * KiB, MiB}) {
    EXPECT_EQ(allocate(bytes) % 512, 0U) << bytes;
  }
  for (const Bytes bytes : {MiB + 1, 3 * MiB, 3 * MiB}) {
    EXPECT_EQ(allocate(bytes) % kPage, 0U) << bytes;
  }
}

TEST_P(Conformance, MemAllocPacksBlocksUpTo1MiBIntoSharedPages) {
  const Bytes before = free_bytes();
  for (int i = 0; i < 8; ++i) allocate(MiB);
  EXPECT_EQ(before - free_bytes(), 8 * MiB);
  for (int i = 0; i < 1000; ++i) allocate(1);
  EXPECT_EQ(before - free_bytes(), 8 * MiB + kPage);
}

TEST_P(Conformance, MemAllocRoundsLargerBlocksUpToPages) {
  const Bytes before = free_bytes();
  const Address first = allocate(MiB + 1);
  EXPECT_EQ(before - free_bytes(), kPage);
  allocate(2 * kPage + 1);
  EXPECT_EQ(before - free_bytes(), 4 * kPage);
  EXPECT_TRUE(legal(free(first)));
  EXPECT_EQ(before - free_bytes(), 3 * kPage);
}

TEST_P(Conformance, MemFreeAcceptsNull) { EXPECT_TRUE(legal(free(0))); }

TEST_P(Conformance, MemFreeRefusesASecondTime) {
  const Address address = allocate(kPage);
  EXPECT_TRUE(legal(free(address)));
  EXPECT_TRUE(refused(free(address)));
}

TEST_P(Conformance, MemFreeRefusesAMappedHandle) { EXPECT_TRUE(refused(free(backed(kPage)))); }

TEST_P(Conformance, TheVirtualMemoryCallsRefuseAMemAllocBlock) {
  const Address address = allocate(2 * kPage);
  EXPECT_TRUE(refused(driver->unmap(0, address, 2 * kPage)));
  EXPECT_TRUE(refused(driver->set_access(0, address, 2 * kPage)));
  EXPECT_TRUE(refused(driver->map(0, address, kPage, 0, create(kPage))));
  EXPECT_TRUE(refused(free_addresses(address, 2 * kPage)));
}

TEST_P(Conformance, MemFreeRefusesTheMiddleOfABlock) {
  EXPECT_TRUE(refused(free(allocate(kPage) + 512)));
}

}  // namespace
}  // namespace vmmref
