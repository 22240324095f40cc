// Patterns, copies and moves.
#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "conformance/conformance.h"

namespace vmmref {
namespace {

/// On a GPU one wrong byte in 256 has the right value by chance.
testing::AssertionResult is_nearly(Bytes counted, Bytes wrong) {
  if (counted <= wrong && counted >= wrong - wrong / 100) return testing::AssertionSuccess();
  return testing::AssertionFailure() << counted << " of " << wrong << " wrong bytes were counted";
}

TEST_P(Conformance, APatternMatchesAtAnySizeAndAlignment) {
  const Address base = backed(4 * kPage);
  for (const Bytes offset : {0, 1, 4, 8, 255}) {
    for (const Bytes bytes : {Bytes{0}, Bytes{1}, Bytes{7}, Bytes{8}, Bytes{4099}, 3 * kPage + 5}) {
      write(base + offset, bytes, Tag{offset + bytes});
      EXPECT_EQ(wrong_bytes(base + offset, bytes, Tag{offset + bytes}), 0U)
          << offset << " " << bytes;
    }
  }
}

TEST_P(Conformance, FillStaysInsideItsRange) {
  const Address base = backed(kPage);
  for (const Bytes edge : {1024, 1027}) {
    write(base, edge, kRed);
    write(base + edge + 1001, edge, kRed);
    write(base + edge, 1001, kBlue);
    EXPECT_EQ(wrong_bytes(base, edge, kRed) + wrong_bytes(base + edge + 1001, edge, kRed), 0U);
  }
}

TEST_P(Conformance, CompareSeesAnotherTag) {
  const Address base = backed(kPage);
  write(base, kPage, kRed);
  EXPECT_TRUE(is_nearly(wrong_bytes(base, kPage, kBlue), kPage));
}

TEST_P(Conformance, CompareSeesAWrongOffset) {
  const Address base = backed(2 * kPage);
  write(base, 2 * kPage, kRed);
  for (const Bytes offset : {Bytes{1}, Bytes{8}, Bytes{256}, 64 * KiB, kPage}) {
    EXPECT_TRUE(is_nearly(wrong_bytes(base + offset, kPage, kRed), kPage)) << offset;
  }
}

TEST_P(Conformance, CompareCountsOnlyTheDamagedBytes) {
  const Address base = backed(kPage);
  write(base, kPage, kRed);
  write(base + 12345, 10000, kBlue);
  EXPECT_TRUE(is_nearly(wrong_bytes(base, kPage, kRed), 10000));
}

TEST_P(Conformance, UseLeavesContentsAsTheyAre) {
  const Address base = backed(2 * kPage);
  write(base, 2 * kPage, kRed);
  EXPECT_TRUE(
      legal(driver->use(0, base, 2 * kPage, std::chrono::microseconds(10), Stream::legacy)));
  EXPECT_EQ(wrong_bytes(base, 2 * kPage, kRed), 0U);
}

TEST_P(Conformance, CopySpansAdjacentMappings) {
  const Address from = backed(2 * kPage);
  const Address to = backed(2 * kPage);
  write(from, 2 * kPage, kRed);
  EXPECT_TRUE(legal(driver->copy(0, {from, to, 2 * kPage}, Stream::legacy)));
  EXPECT_EQ(wrong_bytes(to, 2 * kPage, kRed), 0U);
}

TEST_P(Conformance, AnOverlappingCopySucceedsAndCorrupts) {
  const Address base = backed(258 * MiB);
  write(base + 4 * KiB, 256 * MiB, kRed);
  EXPECT_TRUE(forgiven(driver->copy(0, {base + 4 * KiB, base, 256 * MiB}, Stream::legacy)));
  EXPECT_GT(wrong_bytes(base, 256 * MiB, kRed), 0U);
}

TEST_P(Conformance, CopyRefusesAMappingWithoutAccess) {
  const Address to = reserve(kPage);
  map_new(to);
  EXPECT_TRUE(refused(driver->copy(0, {backed(kPage), to, kPage}, Stream::legacy)));
  EXPECT_TRUE(legal(driver->synchronize_device(0)));
}

TEST_P(Conformance, CopyRefusesAnUnmappedAddress) {
  EXPECT_TRUE(refused(driver->copy(0, {backed(kPage), reserve(kPage), kPage}, Stream::legacy)));
  EXPECT_TRUE(legal(driver->synchronize_device(0)));
}

TEST_P(Conformance, CopyRefusesAHoleInTheMiddle) {
  const Address to = backed(3 * kPage);
  must(driver->unmap(0, to + kPage, kPage));
  EXPECT_TRUE(refused(driver->copy(0, {backed(3 * kPage), to, 3 * kPage}, Stream::legacy)));
}

TEST_P(Conformance, CopyRefusesToRunPastAMemAllocBlock) {
  EXPECT_TRUE(refused(driver->copy(0, {backed(kPage), allocate(1000), 1001}, Stream::legacy)));
}

TEST_P(Conformance, MoveKeepsEveryByteAtAnyGapInBothDirections) {
  const Address base = backed(96 * MiB);
  const Bytes bytes = 37 * MiB + 3;
  for (const Bytes gap : {Bytes{0}, Bytes{1}, Bytes{256}, 32 * KiB, 8 * MiB - 1, 8 * MiB, 20 * MiB,
                          bytes - 1, bytes, 50 * MiB}) {
    write(base, bytes, Tag{gap});
    EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base, base + gap, bytes}})));
    EXPECT_EQ(wrong_bytes(base + gap, bytes, Tag{gap}), 0U) << "up by " << gap;
    EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base + gap, base, bytes}})));
    EXPECT_EQ(wrong_bytes(base, bytes, Tag{gap}), 0U) << "down by " << gap;
  }
}

TEST_P(Conformance, WorkBesideAMoveRunsAtMostOnceAndNeverBeforeARefusal) {
  const Address base = backed(2 * kPage);
  std::vector<Copy> batch;
  for (Bytes at = 0; at < kPage; at += KiB) batch.push_back({base + at + 512, base + at, KiB});
  write(base + 512, kPage, kRed);
  int calls = 0;
  EXPECT_TRUE(legal(driver->move_while(0, batch, [&] { ++calls; })));
  EXPECT_EQ(wrong_bytes(base, kPage, kRed), 0U);
  EXPECT_LE(std::exchange(calls, 0), 1);
  batch.push_back({base, base + 2 * kPage, KiB});
  EXPECT_TRUE(refused(driver->move_while(0, batch, [&] { ++calls; })));
  EXPECT_EQ(calls, 0);
}

TEST_P(Conformance, MoveLeavesItsNeighboursAlone) {
  const Address base = backed(2 * kPage);
  write(base, KiB, kBlue);
  write(base + 2 * KiB, kPage, kRed);
  write(base + 2 * KiB + kPage, KiB, kBlue);
  EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base + 2 * KiB, base + KiB, kPage}})));
  EXPECT_EQ(wrong_bytes(base, KiB, kBlue) + wrong_bytes(base + 2 * KiB + kPage, KiB, kBlue), 0U);
}

TEST_P(Conformance, MovePerformsABatchInOrder) {
  const Address base = backed(3 * kPage);
  const Bytes bytes = kPage + 512;
  write(base + 256, bytes, kRed);
  write(base + 512 + bytes, bytes, kBlue);
  // The second copy lands on the end of the first one's source.
  EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base + 256, base, bytes},
                                               Copy{base + 512 + bytes, base + bytes, bytes}})));
  EXPECT_EQ(wrong_bytes(base, bytes, kRed) + wrong_bytes(base + bytes, bytes, kBlue), 0U);
}

TEST_P(Conformance, MoveFollowsACopyThatReadsOrOverwritesAnEarlierTarget) {
  const Address base = backed(4 * kPage);
  const auto page = [&](Bytes number) { return base + number * kPage; };
  write(page(3), kPage, kRed);
  write(page(0), kPage, kBlue);
  EXPECT_TRUE(
      legal(driver->move(0, std::array{Copy{page(3), page(2), kPage}, Copy{page(2), page(1), kPage},
                                       Copy{page(0), page(2), kPage}})));
  EXPECT_EQ(wrong_bytes(page(1), kPage, kRed) + wrong_bytes(page(2), kPage, kBlue), 0U);
}

TEST_P(Conformance, MovePacksThousandsOfBlocksAndSpreadsThemAgain) {
  const Address base = backed(512 * MiB);
  for (const Bytes unit : {16, 13}) {
    std::mt19937 engine(unit);
    std::vector<Copy> batch;
    for (Address from = base, to = base; batch.size() < 2000;) {
      const Bytes bytes = unit * (1 + engine() % (Bytes{1} << engine() % 17));
      from += unit * (engine() % 64);
      batch.push_back({from, to, bytes});
      must(driver->fill(0, from, bytes, Tag{bytes}, Stream::legacy));
      from += bytes;
      to += bytes;
    }
    must(driver->synchronize_device(0));
    for (const char* direction : {"down", "up"}) {
      EXPECT_TRUE(legal(driver->move(0, batch)));
      for (Copy& copy : batch) {
        must(driver->compare(0, copy.to, copy.bytes, Tag{copy.bytes}, Stream::legacy));
        std::swap(copy.from, copy.to);
      }
      Bytes wrong = 0;
      must(driver->take_wrong_bytes(0, wrong));
      EXPECT_EQ(wrong, 0U) << direction << " in units of " << unit;
      std::reverse(batch.begin(), batch.end());
    }
  }
}

TEST_P(Conformance, MoveAcceptsNothingToDo) {
  EXPECT_TRUE(legal(driver->move(0, {})));
  EXPECT_TRUE(legal(driver->move(0, std::array{Copy{}})));
}

TEST_P(Conformance, MoveWorksOnMemAllocBlocks) {
  const Address base = allocate(4 * KiB);
  write(base + 256, 3 * KiB, kRed);
  EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base + 256, base, 3 * KiB}})));
  EXPECT_EQ(wrong_bytes(base, 3 * KiB, kRed), 0U);
}

TEST_P(Conformance, MoveSlidesAGibibyteBy512BytesOnAFullDevice) {
  const Address base = backed(GiB + kPage);
  write(base + 512, GiB, kRed);
  exhaust_device();
  EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base + 512, base, GiB}})));
  EXPECT_EQ(wrong_bytes(base, GiB, kRed), 0U);
  EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base, base + 512, GiB}})));
  EXPECT_EQ(wrong_bytes(base + 512, GiB, kRed), 0U);
}

TEST_P(Conformance, MoveRefusesABatchWithABadRangeAndChangesNothing) {
  const Address base = backed(3 * kPage);
  const Address holed = backed(3 * kPage);
  write(base, 3 * kPage, kRed);
  const std::array batch{Copy{base + 512, base, kPage}, Copy{base, holed, 3 * kPage}};
  must(driver->unmap(0, holed + kPage, kPage));
  EXPECT_TRUE(refused(driver->move(0, batch)));
  map_new(holed + kPage);
  EXPECT_TRUE(refused(driver->move(0, batch))) << "mapped, but without access";
  EXPECT_EQ(wrong_bytes(base, 3 * kPage, kRed), 0U);
}

TEST_P(Conformance, MoveKnowsWhichPagesAreLeftAfterUnmaps) {
  const Address base = backed(6 * kPage);
  const auto slide = [&](Bytes first, Bytes pages) {
    const Address at = base + first * kPage;
    return driver->move(0, std::array{Copy{at + 512, at, pages * kPage - 512}});
  };
  must(driver->unmap(0, base + 2 * kPage, kPage));
  EXPECT_TRUE(forgiven(driver->set_access(0, base, 6 * kPage)));
  EXPECT_TRUE(refused(slide(0, 6))) << "access was set across the hole";
  EXPECT_TRUE(legal(slide(0, 2)));
  EXPECT_TRUE(legal(slide(3, 3)));
  EXPECT_TRUE(forgiven(driver->unmap(0, base + kPage, 3 * kPage)));
  for (const Bytes page : {1, 2, 3}) EXPECT_TRUE(refused(slide(page, 1))) << page;
  EXPECT_TRUE(legal(slide(0, 1)));
  EXPECT_TRUE(legal(slide(4, 2)));
}

TEST_P(Conformance, MoveRefusesAMemAllocBlockOnceItIsFreed) {
  const Address base = allocate(2 * kPage);
  const std::array batch{Copy{base + 512, base, kPage}};
  EXPECT_TRUE(legal(driver->move(0, batch)));
  must(free(base));
  EXPECT_TRUE(refused(driver->move(0, batch)));
}

TEST_P(Conformance, MoveWaitsForNoOtherWork) {
  const Address base = backed(kPage);
  const Event on_legacy = keep_busy(Stream::legacy);
  EXPECT_TRUE(legal(driver->move(0, std::array{Copy{base + 512, base, MiB}})));
  EXPECT_TRUE(is_running(on_legacy));
}

TEST_P(Conformance, MovesOfSeveralThreadsDoNotMix) {
  constexpr Bytes kBytes = 20 * MiB;
  const std::array bases{backed(kBytes + kPage), backed(kBytes + kPage)};
  const auto slide = [&](Address base) {
    for (Bytes at = 0; at < 20 * KiB; at += KiB) {
      EXPECT_EQ(driver->move(0, std::array{Copy{base + at, base + at + KiB, kBytes}}),
                Result::success);
    }
  };
  for (const Address base : bases) write(base, kBytes, Tag{base});
  std::thread other(slide, bases[0]);
  slide(bases[1]);
  other.join();
  for (const Address base : bases) EXPECT_EQ(wrong_bytes(base + 20 * KiB, kBytes, Tag{base}), 0U);
}

}  // namespace
}  // namespace vmmref
