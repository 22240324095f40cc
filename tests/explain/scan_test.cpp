#include "explain/scan.h"

#include <gtest/gtest.h>

namespace vmmref {
namespace {

constexpr Scan kScan{12'000 * MiB, 16'000 * MiB, 2 * MiB, 24};

TEST(Scan, GivesTheSizeAboveTheHighestFailureAndNotJustOneThatWorks) {
  const auto works = [](Bytes size) {
    return size >= 13'200 * MiB || (size >= 12'200 * MiB && size <= 12'680 * MiB);
  };
  EXPECT_EQ(scan_down(kScan, works), 13'200 * MiB);
}

TEST(Scan, ReachesBothEndsAndBeyond) {
  EXPECT_EQ(scan_down(kScan, [](Bytes) { return true; }), 12'000 * MiB);
  EXPECT_EQ(scan_down(kScan, [](Bytes size) { return size > 20 * GiB; }), 20 * GiB + 2 * MiB);
  EXPECT_EQ(scan_down(kScan, [](Bytes) { return false; }), std::nullopt);
}

}  // namespace
}  // namespace vmmref
