// How the time of each path grows with the number of blocks, on the mock.
//
//   bench_scaling [benchmark flags]
//
// Each scene is set up with N blocks and then does N things, or one thing to all of them. `growth`
// is the time for 4 N over that for N, each the median of several rounds: 4 is linear, 16
// quadratic.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>

#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref::bench {
namespace {

constexpr Bytes kPage = 2 * MiB;

void must(bool ok) {
  if (!ok) throw std::runtime_error("a scene did not go as planned");
}

class Stage {
 public:
  Stage(std::size_t count, Bytes capacity_bytes, const Config& config = {})
      : n(count), mock({.capacity_bytes = capacity_bytes}), allocator(mock, config) {
    must(allocator.open().ok());
  }

  Stream stream() {
    Stream made{};
    must(mock.create_stream(0, StreamKind::non_blocking, made) == Result::success);
    return made;
  }
  Address take(Bytes bytes, Stream on = Stream::legacy) {
    return allocator.allocate({bytes, on}).value();
  }
  void free(Address address) { must(allocator.free(address).ok()); }
  void keep_busy(Stream on) { must(mock.use(0, 0, 0, {}, on) == Result::success); }

  /// N blocks, each above a hole that is yet to be freed.
  std::vector<Address> comb(Bytes hole_bytes, Bytes block_bytes, bool movable,
                            Stream on = Stream::legacy) {
    std::vector<Address> holes;
    for (std::size_t i = 0; i < n; ++i) {
      holes.push_back(take(hole_bytes, on));
      must(movable ? allocator.allocate_movable({block_bytes, on}).ok()
                   : take(block_bytes, on) != 0);
    }
    return holes;
  }
  void free(const std::vector<Address>& addresses) {
    for (const Address address : addresses) free(address);
  }

  /// In seconds, for `step(i)` with each i below `steps`.
  static double time(std::size_t steps, const std::function<void(std::size_t)>& step) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < steps; ++i) step(i);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::size_t n;
  MockDriver mock;
  Allocator allocator;
};

double growth(std::size_t n) {
  Stage s(n, n * kPage);
  return Stage::time(n, [&](std::size_t) { s.take(kPage); });
}

double remap_from_holes(std::size_t n) {
  Stage s(n, 2 * n * kPage);
  s.free(s.comb(kPage, kPage, false));
  return Stage::time(n / 2, [&](std::size_t) { s.take(2 * kPage); });
}

double compact(std::size_t n, bool is_full) {
  Stage s(n, 3 * n * kPage);
  s.free(s.comb(is_full ? kPage : 256, is_full ? kPage : 512, true));
  must(s.allocator.trim().ok());
  if (is_full) s.mock.occupy(0, 2 * n * kPage);
  return Stage::time(1, [&](std::size_t) { must(s.allocator.compact().value().size() == n); });
}

/// N pinned blocks lie between an unbacked hole and the N pages that are to fill it.
double compact_past_pins(std::size_t n) {
  Stage s(n, 2 * n * kPage + n * 256);
  const Address hole = s.take(n * kPage);
  for (std::size_t i = 0; i < n; ++i) s.take(256);
  for (std::size_t i = 0; i < n; ++i) must(s.allocator.allocate_movable({kPage}).ok());
  s.free(hole);
  must(s.allocator.trim().ok());
  s.mock.occupy(0, n * kPage);
  return Stage::time(1, [&](std::size_t) { must(s.allocator.compact().value().size() == n); });
}

double oom_report(std::size_t n, bool movable, const char* settings = "") {
  Stage s(n, n * 4 * KiB + kPage, parse_config(settings).value());
  s.free(s.comb(KiB, 3 * KiB, movable));
  return Stage::time(n, [&](std::size_t) { must(!s.allocator.allocate({n * 2 * KiB}).ok()); });
}

/// Each stream has a live block and a pending one.
double retire(std::size_t n) {
  Stage s(n, GiB, {.preallocate_bytes = GiB});
  std::vector<Stream> streams(n / 8);
  std::vector<Address> holes;
  for (Stream& stream : streams) stream = s.stream();
  for (std::size_t i = 0; i < n; ++i) {
    holes.push_back(s.take(256, streams[i / 8]));
    s.take(256, streams[i / 8]);
  }
  s.free(holes);
  return Stage::time(streams.size(),
                     [&](std::size_t i) { must(s.allocator.retire_stream(streams[i]).ok()); });
}

/// N blocks wait for a busy stream, while each growth learns that another has advanced.
double reap(std::size_t n, bool held) {
  Stage s(n, (2 * n + 64) * kPage);
  const Stream busy = s.stream(), quick = s.stream();
  const std::vector<Address> holes = s.comb(256, 256, false, held ? quick : busy);
  for (const Address hole : holes) must(s.allocator.record_stream(hole, busy).ok());
  s.keep_busy(busy);
  s.free(holes);
  return Stage::time(n, [&](std::size_t) {
    s.free(s.take(256, quick));
    s.take(kPage + 256, quick);
  });
}

/// Each of N tiny frees has merged with clean space, which another stream then takes.
double islands(std::size_t n) {
  Stage s(n, 2 * n * kPage);
  const Stream busy = s.stream();
  std::vector<Address> large, tiny;
  for (std::size_t i = 0; i < n; ++i) {
    large.push_back(s.take(kPage));
    tiny.push_back(s.take(256, busy));
  }
  s.free(large);
  must(s.allocator.compact().ok());
  s.keep_busy(busy);
  s.free(tiny);
  return Stage::time(n, [&](std::size_t) { must(s.take(kPage) < tiny.back()); });
}

double record_inside(std::size_t n) {
  Stage s(n, GiB);
  const Stream other = s.stream();
  return Stage::time(
      n, [&](std::size_t) { must(s.allocator.record_stream(s.take(KiB) + 1, other).ok()); });
}

double trim(std::size_t n) {
  Stage s(n, 2 * n * kPage);
  const std::vector<Address> holes = s.comb(kPage, kPage, false);
  return Stage::time(n, [&](std::size_t i) {
    s.free(holes[i]);
    must(s.allocator.trim().ok());
  });
}

double system_path(std::size_t n) {
  Stage s(n, n * kPage, {.system_path = true});
  std::vector<Address> blocks(n);
  return Stage::time(n, [&](std::size_t i) { blocks[i] = s.take(kPage); }) +
         Stage::time(n, [&](std::size_t i) { s.free(blocks[i]); });
}

double look(std::size_t n) {
  Stage s(n, GiB);
  s.free(s.comb(256, 256, true));
  Snapshot snapshot;
  const PlannedRequest planned{{KiB}};
  return Stage::time(10, [&](std::size_t) {
    s.allocator.take_snapshot(snapshot);
    must(s.allocator.validate().ok() && s.allocator.fits({&planned, 1}).value());
  });
}

void measure(benchmark::State& state, const std::function<double(std::size_t)>& scene) {
  constexpr std::size_t kFew = 16384, kRounds = 5;
  std::vector<double> few_s, many_s;
  for (std::size_t round = 0; round < kRounds; ++round) {
    few_s.push_back(scene(kFew));
    many_s.push_back(scene(4 * kFew));
  }
  std::ranges::sort(few_s);
  std::ranges::sort(many_s);
  while (state.KeepRunning()) state.SetIterationTime(many_s[kRounds / 2]);
  state.counters["growth"] = many_s[kRounds / 2] / few_s[kRounds / 2];
}

}  // namespace
}  // namespace vmmref::bench

int main(int argc, char** argv) {
  using namespace vmmref::bench;
  benchmark::Initialize(&argc, argv);
  const std::pair<const char*, std::function<double(std::size_t)>> scenes[] = {
      {"growth", growth},
      {"remap_from_holes", remap_from_holes},
      {"compact", [](std::size_t n) { return compact(n, false); }},
      {"compact_on_a_full_device", [](std::size_t n) { return compact(n, true); }},
      {"compact_past_pins", compact_past_pins},
      {"oom_report_pinned", [](std::size_t n) { return oom_report(n, false); }},
      {"oom_report_movable", [](std::size_t n) { return oom_report(n, true); }},
      {"oom_report_paddle_native",
       [](std::size_t n) {
         return oom_report(n, true, "preset:paddle-native,small_pool_threshold:512");
       }},
      {"retire", retire},
      {"reap_pending", [](std::size_t n) { return reap(n, false); }},
      {"reap_held", [](std::size_t n) { return reap(n, true); }},
      {"islands", islands},
      {"record_inside", record_inside},
      {"trim", trim},
      {"system_path", system_path},
      {"snapshot_validate_and_dry_run", look}};
  for (const auto& [name, scene] : scenes) {
    benchmark::RegisterBenchmark(name, measure, scene)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
