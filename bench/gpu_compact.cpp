// Allocator::compact beside one plain device copy of the same bytes, with contents verified.
//
//   bench_gpu_compact [benchmark flags] [mock]
//
// Times are medians, taken on the host. `of_copy` is the whole call's share of the plain copy's
// bandwidth, and `move_of_copy` that of the move, with the bookkeeping that overlaps it. `host_ms`
// is the rest, without mapping. `settle_ms`, which is not part of the whole, is for learning that
// the gaps' frees have finished. `gap_by_gap_ms` is for copies that never overlap, scaled up from
// the first `gap_by_gap_timed` of them. On the mock only the host's own times mean anything.
#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "gpu_support.h"
#include "vmmref/mock_driver.h"

namespace vmmref::bench {
namespace {

constexpr int kRounds = 7;

struct Scene {
  /// A gap, a block, a gap, a block...
  std::vector<Bytes> sizes;
  /// The gaps' pages are given back, and something else takes all free memory.
  bool is_full = false;
};

/// 10,000 blocks and gaps, from 256 bytes up, with each order of magnitude as likely.
std::vector<Bytes> mixed_sizes(Bytes largest_bytes) {
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> exponent(8, std::log2(largest_bytes));
  std::vector<Bytes> sizes(20'000);
  for (Bytes& size : sizes) size = static_cast<Bytes>(std::exp2(exponent(engine))) / 256 * 256;
  return sizes;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double plain_copy_s(Testbed& device, Bytes bytes) {
  Address buffer = 0;
  must(device.allocate(0, 2 * bytes, buffer));
  must(device.fill(0, buffer, bytes, Tag{1}, Stream::legacy));
  std::vector<double> times_s(kRounds);
  for (double& took_s : times_s) {
    took_s = time_s([&] {
      must(device.copy(0, {buffer, buffer + bytes, bytes}, Stream::legacy));
      must(device.synchronize_device(0));
    });
  }
  must(device.free(0, buffer));
  return median(times_s);
}

/// Repeats the moves, which spoils the blocks.
void measure_gap_by_gap(benchmark::State& state, Testbed& device, const std::vector<Move>& moves) {
  constexpr std::size_t kMostTimed = 30'000;
  std::vector<Copy> timed;
  double copies = 0;
  for (const Move& move : moves) {
    const Bytes gap = move.from - move.to;
    for (Bytes at = 0; at < move.bytes; at += gap, ++copies) {
      const Copy copy{move.from + at, move.to + at, std::min(gap, move.bytes - at)};
      if (timed.size() < kMostTimed) timed.push_back(copy);
    }
  }
  const double took_s = time_s([&] {
    for (const Copy& copy : timed) must(device.copy(0, copy, Stream::legacy));
    must(device.synchronize_device(0));
  });
  state.counters["gap_by_gap_copies"] = copies;
  state.counters["gap_by_gap_timed"] = static_cast<double>(timed.size());
  state.counters["gap_by_gap_ms"] = took_s * 1e3 * copies / static_cast<double>(timed.size());
}

/// Leaves the blocks live and filled, and the gaps free.
void lay_out(Testbed& device, Allocator& allocator, const std::vector<Bytes>& sizes) {
  std::vector<Handle> handles;
  handles.reserve(sizes.size());
  for (const Bytes size : sizes) handles.push_back(allocator.allocate_movable({size}).value());
  for (std::size_t i = 1; i < sizes.size(); i += 2) {
    must(allocator.free(handles[i - 1]));
    const Address address = allocator.address(handles[i]).value();
    must(device.fill(0, address, sizes[i], Tag{handles[i].id}, Stream::legacy));
  }
  must(device.synchronize_device(0));
}

/// Every block lies above a gap, so all must have moved.
void verify(Testbed& device, const Scene& scene, const std::vector<Move>& moves) {
  if (moves.size() != scene.sizes.size() / 2) throw std::runtime_error("a block did not move");
  for (const Move& move : moves) {
    must(device.compare(0, move.to, move.bytes, Tag{move.handle.id}, Stream::legacy));
  }
  Bytes wrong = 0;
  must(device.take_wrong_bytes(0, wrong));
  if (wrong != 0) throw std::runtime_error(fmt::format("{} bytes are wrong", wrong));
}

void measure(benchmark::State& state, Testbed& device, const Scene& scene) {
  Bytes bytes = 0;
  for (std::size_t i = 1; i < scene.sizes.size(); i += 2) bytes += scene.sizes[i];
  const double copy_s = plain_copy_s(device, bytes);
  Meter meter(device);
  Allocator allocator(meter, Config{});
  std::vector<double> whole_s, move_s, mapping_s, host_s, settle_s;
  std::vector<Move> moves;
  for (int round = 0; round < (scene.is_full ? 1 : kRounds); ++round) {
    for (const Move& move : moves) must(allocator.free(move.handle));
    lay_out(device, allocator, scene.sizes);
    // An empty dry run only waits for the frees, as a request does before it comes to compaction.
    const PlannedRequest nothing;
    settle_s.push_back(time_s([&] { (void)allocator.fits({&nothing, 1}).value(); }));
    std::optional<Ballast> ballast;
    if (scene.is_full) {
      must(allocator.trim());
      ballast.emplace(device, 0);
    }
    meter.clear();
    moves.clear();
    whole_s.push_back(time_s([&] { moves = allocator.compact().take(); }));
    move_s.push_back(meter[Call::copy].total_s);
    mapping_s.push_back(meter.mapping_s());
    host_s.push_back(whole_s.back() - move_s.back() - mapping_s.back());
    verify(device, scene, moves);
  }
  while (state.KeepRunning()) state.SetIterationTime(median(whole_s));
  state.counters = {{"moved_mib", static_cast<double>(bytes) / MiB},
                    {"copy_ms", copy_s * 1e3},
                    {"of_copy", copy_s / median(whole_s)},
                    {"move_ms", median(move_s) * 1e3},
                    {"move_of_copy", copy_s / median(move_s)},
                    {"batches", meter[Call::copy].calls},
                    {"mapping_ms", median(mapping_s) * 1e3},
                    {"pages_mapped", meter[Call::map].calls},
                    {"host_ms", median(host_s) * 1e3},
                    {"settle_ms", median(settle_s) * 1e3}};
  if (!scene.is_full) measure_gap_by_gap(state, device, moves);
}

void run_all(const std::vector<std::string>& arguments) {
  const bool on_mock = arguments == std::vector<std::string>{"mock"};
  if (!on_mock && !arguments.empty()) throw std::runtime_error("unknown argument " + arguments[0]);
  const std::unique_ptr<Testbed> device =
      on_mock ? std::make_unique<MockDriver>(MockConfig{.capacity_bytes = 80 * GiB})
              : load_cuda_driver();
  DeviceInfo info;
  must(device->open(0, info));
  const auto add = [&](const char* name, const Scene& scene) {
    benchmark::RegisterBenchmark(name, measure, std::ref(*device), scene)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  };
  add("1GiB_by_512", {{512, GiB}});
  add("mixed_to_2MiB", {mixed_sizes(2 * MiB)});
  add("mixed_to_16MiB", {mixed_sizes(16 * MiB)});
  add("full_device_with_holes_to_16MiB", {mixed_sizes(16 * MiB), true});
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace vmmref::bench

int main(int argc, char** argv) {
  return vmmref::bench::run_main(argc, argv, vmmref::bench::run_all);
}
