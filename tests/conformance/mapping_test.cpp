// Mapping, unmapping and access.
#include "conformance/conformance.h"

namespace vmmref {
namespace {

TEST_P(Conformance, MapRefusesAnAddressOffTheGranularity) {
  EXPECT_TRUE(refused(driver->map(0, reserve(2 * kPage) + 4 * KiB, kPage, 0, create(kPage))));
}

TEST_P(Conformance, MapRefusesLessThanTheHandle) {
  EXPECT_TRUE(
      misuse(driver->map(0, reserve(2 * kPage), MiB, 0, create(kPage)), Result::not_supported));
  EXPECT_TRUE(misuse(driver->map(0, reserve(2 * kPage), kPage, 0, create(2 * kPage)),
                     Result::not_supported));
}

TEST_P(Conformance, MapRefusesMoreThanTheHandle) {
  EXPECT_TRUE(misuse(driver->map(0, reserve(2 * kPage), 2 * kPage, 0, create(kPage)),
                     Result::not_supported));
}

TEST_P(Conformance, MapRefusesAnOffset) {
  EXPECT_TRUE(misuse(driver->map(0, reserve(2 * kPage), kPage, kPage, create(2 * kPage)),
                     Result::not_supported));
}

TEST_P(Conformance, MapRefusesARangeThatIsMapped) {
  EXPECT_TRUE(refused(driver->map(0, backed(kPage), kPage, 0, create(kPage))));
}

TEST_P(Conformance, MapRefusesARangeThatIsPartlyMapped) {
  const Address base = reserve(3 * kPage);
  map_new(base + kPage);
  EXPECT_TRUE(refused(driver->map(0, base, 2 * kPage, 0, create(2 * kPage))));
}

TEST_P(Conformance, MapForgivesRunningOverTheEndOfTheReservation) {
  const Address last_page = reserve_before_a_gap() + GiB - kPage;
  for (const Bytes over : {kPage, GiB}) {
    EXPECT_TRUE(forgiven(driver->map(0, last_page, kPage + over, 0, create(kPage + over))));
    EXPECT_TRUE(legal(driver->unmap(0, last_page, kPage + over)));
  }
}

TEST_P(Conformance, MapRefusesToStartBeyondTheEndOfTheReservation) {
  const Memory memory = create(kPage);
  const Address end = reserve_before_a_gap() + GiB;
  for (const Bytes beyond : {Bytes{0}, kPage, GiB}) {
    EXPECT_TRUE(refused(driver->map(0, end + beyond, kPage, 0, memory)));
  }
}

TEST_P(Conformance, MapForgivesAReleasedHandleThatIsStillMapped) {
  const Address base = reserve(2 * kPage);
  const Memory memory = map_new(base);
  must(release(memory));
  EXPECT_TRUE(forgiven(driver->map(0, base + kPage, kPage, 0, memory)));
}

TEST_P(Conformance, MapRefusesHandleZero) {
  EXPECT_TRUE(refused(driver->map(0, reserve(kPage), kPage, 0, Memory::none)));
}

TEST_P(Conformance, AnEmptyRangeIsRefused) {
  EXPECT_TRUE(refused(driver->map(0, reserve(kPage), 0, 0, create(kPage))));
  EXPECT_TRUE(refused(driver->set_access(0, backed(kPage), 0)));
  EXPECT_TRUE(refused(driver->unmap(0, backed(kPage), 0)));
}

TEST_P(Conformance, RangesMaySpanAdjacentReservations) {
  const Address border = reserve_before_a_gap() + GiB;
  ASSERT_EQ(reserve(GiB, 0, border), border);
  map_new(border - kPage);
  map_new(border);
  EXPECT_TRUE(legal(driver->set_access(0, border - kPage, 2 * kPage)));
  EXPECT_TRUE(
      legal(driver->copy(0, {backed(2 * kPage), border - kPage, 2 * kPage}, Stream::legacy)));
  must(driver->synchronize_device(0));
  EXPECT_TRUE(legal(driver->unmap(0, border - kPage, 2 * kPage)));
}

TEST_P(Conformance, MapRefusesAFreedReservation) {
  const Memory memory = create(kPage);
  const Address base = reserve(kPage);
  must(free_addresses(base, kPage));
  EXPECT_TRUE(refused(driver->map(0, base, kPage, 0, memory)));
}

TEST_P(Conformance, TwoMappingsOfOneHandleShareContents) {
  const Address base = reserve(2 * kPage);
  EXPECT_TRUE(legal(driver->map(0, base + kPage, kPage, 0, map_new(base))));
  must(driver->set_access(0, base, 2 * kPage));
  write(base, kPage, kRed);
  EXPECT_EQ(wrong_bytes(base + kPage, kPage, kRed), 0U);
}

TEST_P(Conformance, ContentsSurviveBeingMappedElsewhere) {
  const Address base = reserve(2 * kPage);
  const Memory memory = map_new(base);
  must(driver->set_access(0, base, kPage));
  write(base, kPage, kRed);
  EXPECT_TRUE(legal(driver->unmap(0, base, kPage)));
  EXPECT_TRUE(legal(driver->map(0, base + kPage, kPage, 0, memory)));
  must(driver->set_access(0, base + kPage, kPage));
  EXPECT_EQ(wrong_bytes(base + kPage, kPage, kRed), 0U);
}

TEST_P(Conformance, AccessDoesNotSurviveAnUnmap) {
  const Address source = backed(kPage);
  const Address base = reserve(kPage);
  const Memory memory = map_new(base);
  must(driver->set_access(0, base, kPage));
  must(driver->unmap(0, base, kPage));
  must(driver->map(0, base, kPage, 0, memory));
  EXPECT_TRUE(refused(driver->copy(0, {source, base, kPage}, Stream::legacy)));
}

TEST_P(Conformance, SetAccessRefusesAnUnmappedRange) {
  EXPECT_TRUE(refused(driver->set_access(0, reserve(kPage), kPage)));
}

TEST_P(Conformance, SetAccessRefusesHalfAMapping) {
  const Address base = reserve(2 * kPage);
  map_new(base, 2 * kPage);
  EXPECT_TRUE(refused(driver->set_access(0, base, kPage)));
  EXPECT_TRUE(refused(driver->set_access(0, base + kPage, kPage)));
}

TEST_P(Conformance, SetAccessSpansAdjacentMappings) {
  const Address base = reserve(2 * kPage);
  map_new(base);
  map_new(base + kPage);
  EXPECT_TRUE(legal(driver->set_access(0, base, 2 * kPage)));
}

TEST_P(Conformance, SetAccessForgivesAHoleBetweenMappingsButStopsAtIt) {
  const Address base = reserve(3 * kPage);
  map_new(base);
  map_new(base + 2 * kPage);
  EXPECT_TRUE(forgiven(driver->set_access(0, base, 3 * kPage)));
  const Address source = backed(kPage);
  EXPECT_TRUE(legal(driver->copy(0, {source, base, kPage}, Stream::legacy)));
  EXPECT_TRUE(refused(driver->copy(0, {source, base + 2 * kPage, kPage}, Stream::legacy)));
}

TEST_P(Conformance, SetAccessRefusesAHoleAtEitherEnd) {
  const Address base = reserve(3 * kPage);
  map_new(base + kPage);
  EXPECT_TRUE(refused(driver->set_access(0, base, 2 * kPage)));
  EXPECT_TRUE(refused(driver->set_access(0, base + kPage, 2 * kPage)));
}

TEST_P(Conformance, SetAccessMayBeRepeated) {
  EXPECT_TRUE(legal(driver->set_access(0, backed(kPage), kPage)));
}

TEST_P(Conformance, UnmapForgivesAnUnmappedRange) {
  EXPECT_TRUE(forgiven(driver->unmap(0, reserve(kPage), kPage)));
  EXPECT_TRUE(forgiven(driver->unmap(0, reserve(2 * kPage), MiB)));
}

TEST_P(Conformance, UnmapRefusesTheFirstHalfOfAMapping) {
  EXPECT_TRUE(refused(driver->unmap(0, backed(2 * kPage, 2 * kPage), kPage)));
}

TEST_P(Conformance, UnmapRefusesTheSecondHalfOfAMapping) {
  EXPECT_TRUE(refused(driver->unmap(0, backed(2 * kPage, 2 * kPage) + kPage, kPage)));
}

TEST_P(Conformance, UnmapRefusesAFreedReservation) {
  const Address base = reserve(GiB);
  must(free_addresses(base, GiB));
  EXPECT_TRUE(refused(driver->unmap(0, base, kPage)));
}

TEST_P(Conformance, ARefusedUnmapKeepsEvenTheMappingsThatItCoversWhole) {
  const Address base = reserve(3 * kPage);
  map_new(base);
  map_new(base + kPage, 2 * kPage);
  must(driver->set_access(0, base, 3 * kPage));
  EXPECT_TRUE(refused(driver->unmap(0, base, 2 * kPage)));
  EXPECT_TRUE(legal(driver->copy(0, {base, base + kPage, kPage}, Stream::legacy)));
}

TEST_P(Conformance, UnmapSpansAdjacentMappings) {
  const Address base = backed(2 * kPage);
  EXPECT_TRUE(legal(driver->unmap(0, base, 2 * kPage)));
  EXPECT_TRUE(legal(free_addresses(base, 2 * kPage)));
}

TEST_P(Conformance, UnmapForgivesAHoleAndUnmapsBeyondIt) {
  const Address base = reserve(3 * kPage);
  map_new(base);
  const Memory last = map_new(base + 2 * kPage);
  EXPECT_TRUE(forgiven(driver->unmap(0, base, 3 * kPage)));
  EXPECT_TRUE(legal(driver->map(0, base + 2 * kPage, kPage, 0, last)));
}

}  // namespace
}  // namespace vmmref
