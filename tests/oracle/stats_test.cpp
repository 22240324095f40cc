// `stats`: bytes, peaks and counts are held to the application's and the driver's.
#include "oracle/quirks.h"

namespace vmmref {
namespace {

/// Gives this figure in place of any but 0.
Quirks giving(Shows shows, Gauge Stats::*gauge, Bytes Gauge::*field, Bytes bytes) {
  return {.shows = shows, .stats = [=](Stats& stats) {
            if ((stats.*gauge).*field != 0) (stats.*gauge).*field = bytes;
          }};
}

TEST(StatsMonitor, AllocatedLiesBetweenLiveAndReserved) {
  const auto run = [](Bytes bytes) {
    return run_with(giving(Shows::bytes, &Stats::allocated_bytes, &Gauge::current, bytes),
                    "alloc a 1000");
  };
  EXPECT_TRUE(finds(run(999), "stats.allocated"));
  EXPECT_TRUE(is_silent(run(1000)));
  EXPECT_TRUE(is_silent(run(2 * MiB)));
  EXPECT_TRUE(finds(run(2 * MiB + 1), "stats.allocated"));
}

TEST(StatsMonitor, ReservedMayCountTheDriversRoundingOnlyInSomebodyElsesAllocator) {
  const auto run = [](Shows shows, Bytes bytes) {
    return run_with(giving(shows, &Stats::reserved_bytes, &Gauge::current, bytes),
                    "config system_path:True\nalloc a 3MiB");
  };
  EXPECT_TRUE(finds(run(Shows::bytes, 3 * MiB - 1), "stats.reserved"));
  EXPECT_TRUE(is_silent(run(Shows::bytes, 4 * MiB)));
  EXPECT_TRUE(finds(run(Shows::bytes, 4 * MiB + 1), "stats.reserved"));
  EXPECT_TRUE(finds(run(Shows::insides, 4 * MiB), "stats.reserved"));

  const auto round_up = [](Stats& stats) {
    for (Bytes* bytes : {&stats.reserved_bytes.current, &stats.reserved_bytes.peak})
      *bytes += *bytes % (2 * MiB);
  };
  EXPECT_TRUE(is_silent(run_with({.shows = Shows::counts, .stats = round_up},
                                 "config system_path:True\nalloc a 3MiB", {.close = false})));
}

TEST(StatsMonitor, RequestedBytesAndEachPeakAreExact) {
  const auto run = [](Gauge Stats::*gauge, Bytes Gauge::*field) {
    return run_with(giving(Shows::counts, gauge, field, 1025), "alloc a 1000");
  };
  EXPECT_TRUE(finds(run(&Stats::requested_bytes, &Gauge::current), "stats", "1000 are live"));
  EXPECT_TRUE(finds(run(&Stats::requested_bytes, &Gauge::peak), "stats", "peak of requested"));
  EXPECT_TRUE(finds(run(&Stats::allocated_bytes, &Gauge::peak), "stats", "peak of allocated"));
  EXPECT_TRUE(finds(run(&Stats::reserved_bytes, &Gauge::peak), "stats", "peak of reserved"));
}

TEST(StatsMonitor, TheReservedPeakIsTheDriversHighWaterMarkWithinACall) {
  const std::string body = "fail cuMemSetAccess 1+\nalloc a 4MiB\nexpect error reserved=0";
  const auto between_calls = [peak = Bytes{0}](Stats& stats) mutable {
    stats.reserved_bytes.peak = peak = std::max(peak, stats.reserved_bytes.current);
  };
  for (const Shows shows : {Shows::counts, Shows::insides}) {
    EXPECT_TRUE(is_silent(run_with({.shows = shows}, "fail cuMemMap 1+\nalloc a 4MiB")));
    EXPECT_TRUE(finds(run_with({.shows = shows, .stats = between_calls}, body), "stats",
                      "is given as 0, but the highest value has been 4194304"));
  }
}

TEST(StatsMonitor, StatisticsThatThrowAreAViolationUnlessTheDeviceIsLost) {
  const Quirks throws{.stats = [](Stats& stats) {
    if (stats.reserved_bytes.peak != 0) throw std::runtime_error("no figures");
  }};
  EXPECT_TRUE(finds(run_with(throws, "alloc a 1"), "stats.threw", "no figures"));
  EXPECT_TRUE(is_silent(run_with(throws, "fail cuMemMap 1 code=700\nalloc a 1\nexpect lost")));
}

TEST(StatsMonitor, EachAnswerCountsAsAJudgement) {
  const auto judged = [](const Quirks& quirks) {
    return times_judged(run_with(quirks, "alloc a 1\nfree a", {.close = false}), Invariant::stats);
  };
  EXPECT_EQ(judged({}), 0U);
  EXPECT_EQ(judged({.stats = [](Stats&) {}}), 3U);
}

struct Count {
  std::string name;
  std::uint64_t Stats::*field;
  std::string body;
};

const std::string kRemapOfTwoPages = "alloc a 4MiB\nalloc b 2MiB\nfree a\nalloc c 6MiB";
const std::string kOneMove = "alloc a 1MiB\nalloc b 1MiB movable\nfree a\ncompact";
const std::string kTwoBlocksFill = "alloc a 2MiB\nalloc b 2MiB\n";

const std::vector<Count> kCounts{
    {"remaps", &Stats::remaps, "capacity 8MiB\n" + kRemapOfTwoPages},
    {"remapped bytes", &Stats::remapped_bytes, "capacity 8MiB\n" + kRemapOfTwoPages},
    {"compactions", &Stats::compactions, kOneMove},
    {"moved bytes", &Stats::moved_bytes, kOneMove},
    {"retries", &Stats::retries,
     "capacity 4MiB\n" + kTwoBlocksFill + "free a on-oom\nalloc c 2MiB"},
    {"retries", &Stats::retries,
     "capacity 4MiB\nconfig retry_timeout_ms:9\n" + kTwoBlocksFill +
         "free a after=5ms\nalloc c 2MiB"}};

RunResult miscounted(Shows shows, const Count& count, int by) {
  const auto change = [&](Stats& stats) {
    if (stats.*count.field != 0) stats.*count.field += static_cast<std::uint64_t>(by);
  };
  return run_with({.shows = shows, .stats = change}, count.body);
}

TEST(CountsMonitor, EachIsExactInASubjectThatShowsItsInsides) {
  for (const Count& count : kCounts) {
    SCOPED_TRACE(count.body);
    EXPECT_TRUE(is_silent(miscounted(Shows::insides, count, 0)));
    for (const int by : {-1, 1})
      EXPECT_TRUE(finds(miscounted(Shows::insides, count, by), "stats.counts", count.name)) << by;
  }
}

TEST(CountsMonitor, AnotherSubjectMayCountFewerButNoMoreThanTheDriverSaw) {
  for (const Count& count : std::span(kCounts).first(3)) {
    SCOPED_TRACE(count.name);
    for (const int by : {-1, 0}) EXPECT_TRUE(is_silent(miscounted(Shows::counts, count, by)));
    EXPECT_TRUE(finds(miscounted(Shows::counts, count, 1), "stats.counts", count.name));
  }
}

TEST(CountsMonitor, AHandleThatAFaultLeftMayBeMappedAgainUncounted) {
  EXPECT_TRUE(is_silent(run_with(
      {.shows = Shows::insides},
      "fail cuMemSetAccess 1+\nfail cuMemRelease 1+\nalloc a 1\nheal\nreset-peaks\nalloc b 1\n"
      "expect ok remaps=0")));
}

TEST(CountsMonitor, TheyAreExactAgainOnceWhatAFaultLeftIsReleased) {
  const Count count{"remapped bytes", &Stats::remapped_bytes,
                    "capacity 8MiB\nfail cuMemSetAccess 1+\nfail cuMemRelease 1+\nalloc z 1\nheal\n"
                    "trim\n" +
                        kRemapOfTwoPages};
  EXPECT_TRUE(finds(miscounted(Shows::insides, count, -1), "stats.counts", count.name));
}

}  // namespace
}  // namespace vmmref
