// What remapping costs on a tight device, by page size: traces replayed without kernels.
//
//   bench_remap [benchmark flags] mock|cuda [TRACE...]
//
// The device is the smallest that serves the trace, or so many thousandths of the trace's peak. The
// time and the counts are those of the driver's calls from the request that fills the device on, so
// `maps` exceeds the remapped `pages` by that request's new ones. In a `busy` run no fence fires
// before it is asked about again, as when the host is ahead of the GPU.
#include <set>

#include "gpu_support.h"
#include "trace/load.h"
#include "vmmref/mock_driver.h"

namespace vmmref::bench {
namespace {

class TightDriver final : public Meter {
 public:
  TightDriver(Driver& next, bool busy) : Meter(next), busy_(busy) {}

  Result create(int d, Bytes bytes, Memory& memory) override {
    const Result result = Meter::create(d, bytes, memory);
    was_full_ |= result == Result::out_of_memory;
    if (!was_full_) clear();
    return result;
  }
  Result record_event(int d, Event event, Stream stream) override {
    if (busy_) fresh_.insert(event);
    return next_.record_event(d, event, stream);
  }
  Result query_event(int d, Event event) override {
    return fresh_.erase(event) != 0 ? Result::not_ready : next_.query_event(d, event);
  }
  bool was_full() const { return was_full_; }

 private:
  bool busy_;
  bool was_full_ = false;
  std::set<Event> fresh_;
};

/// Whether every request was served. A trace frees a block once all work on it has finished, so one
/// stream does for all.
bool replay(const Trace& trace, Allocator& allocator) {
  std::vector<Address> addresses(trace.blocks.size());
  const auto allocate = [&](std::size_t block) {
    const Expected<Address> address = allocator.allocate({trace.blocks[block].bytes});
    if (address.ok()) addresses[block] = address.value();
    return address.ok();
  };
  for (std::size_t block = 0; block < trace.initial_blocks; ++block) {
    if (!allocate(block)) return false;
  }
  for (const Trace::Event& event : trace.events) {
    if (event.kind == Trace::Event::Kind::alloc && !allocate(event.index)) return false;
    if (event.kind == Trace::Event::Kind::free) must(allocator.free(addresses[event.index]));
  }
  return true;
}

/// Found on the mock, by bisection.
Bytes smallest_device_bytes(const Trace& trace, const Config& config) {
  const Bytes page_bytes = config.segment_size_mb * MiB;
  const auto serves = [&](Bytes pages) {
    MockDriver mock({.capacity_bytes = pages * page_bytes});
    Allocator allocator(mock, config);
    return replay(trace, allocator);
  };
  Bytes too_few = std::max<Bytes>(peak_requested_bytes(trace) / page_bytes, 1) - 1;
  Bytes step = 16;
  for (; !serves(too_few + step); step *= 2) too_few += step;
  while ((step /= 2) != 0) too_few += serves(too_few + step) ? 0 : step;
  return (too_few + 1) * page_bytes;
}

/// `per_mille` of the peak gives the device, and 0 the smallest.
void measure(benchmark::State& state, Driver& device, const Trace& trace, std::uint64_t page_mb,
             Bytes per_mille, bool busy) {
  Config config;
  config.segment_size_mb = page_mb;
  const Bytes peak_bytes = peak_requested_bytes(trace);
  const Bytes device_bytes = per_mille == 0 ? smallest_device_bytes(trace, config)
                                            : peak_bytes / 1000 * per_mille / (2 * MiB) * 2 * MiB;
  const Ballast ballast(device, device_bytes);
  while (state.KeepRunning()) {
    TightDriver driver(device, busy);
    Allocator allocator(driver, config);
    if (!replay(trace, allocator)) return state.SkipWithError("does not fit");
    if (!driver.was_full()) driver.clear();
    state.SetIterationTime(driver.mapping_s());
    const auto in_mib = [](Bytes bytes) { return static_cast<double>(bytes) / MiB; };
    state.counters = {
        {"device_mib", in_mib(device_bytes)},
        {"of_peak", in_mib(device_bytes) / in_mib(peak_bytes)},
        {"remaps", static_cast<double>(allocator.stats().remaps)},
        {"pages", in_mib(allocator.stats().remapped_bytes) / static_cast<double>(page_mb)},
        {"unmaps", driver[Call::unmap].calls},
        {"maps", driver[Call::map].calls},
        {"set_accesses", driver[Call::set_access].calls},
        {"creates", driver[Call::create].calls},
        {"create_ms", driver[Call::create].total_s * 1e3},
        {"waits", driver[Call::synchronize_stream].calls}};
  }
}

void run_all(const std::vector<std::string>& arguments) {
  if (arguments.empty() || (arguments[0] != "mock" && arguments[0] != "cuda")) {
    throw std::runtime_error("name a driver first: mock or cuda");
  }
  const std::unique_ptr<Testbed> device =
      arguments[0] == "cuda"
          ? load_cuda_driver()
          : std::make_unique<MockDriver>(MockConfig{.capacity_bytes = 512 * GiB});
  DeviceInfo info;
  must(device->open(0, info));
  std::map<std::string, Trace> traces;
  for (const auto& [name, path] : trace_paths({arguments.begin() + 1, arguments.end()})) {
    std::optional<Trace> loaded = load_file(path).trace;
    if (!loaded) throw std::runtime_error(path + " is a program, not a trace");
    const Trace& trace = traces[name] = std::move(*loaded);
    for (const std::uint64_t page_mb : {2, 8, 32, 128}) {
      for (const Bytes per_mille : {0, 1005, 1020, 1050}) {
        for (const bool busy : {false, true}) {
          const std::string title = fmt::format(
              "{}/page:{}/device:{}/{}", name, page_mb,
              per_mille == 0 ? "least" : std::to_string(per_mille), busy ? "busy" : "idle");
          benchmark::RegisterBenchmark(title.c_str(), measure, std::ref(*device), std::cref(trace),
                                       page_mb, per_mille, busy)
              ->Iterations(1)
              ->UseManualTime()
              ->Unit(benchmark::kMillisecond);
        }
      }
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace vmmref::bench

int main(int argc, char** argv) {
  return vmmref::bench::run_main(argc, argv, vmmref::bench::run_all);
}
