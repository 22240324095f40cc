// Warm allocation and free on the mock: the reference, PyTorch's own allocator and a textbook best
// fit, on real traces and on random workloads.
//
//   bench_cached [benchmark flags] [PYTORCH_SETTINGS [TRACE...]]
//
// PyTorch is found as `vmmref check torch` finds it, and its settings hold for the whole process.
#include <benchmark/benchmark.h>

#include <cmath>
#include <filesystem>
#include <random>
#include <thread>

#include "adapters/installed/peers.h"
#include "adapters/library_exports.h"
#include "list_best_fit.h"
#include "trace/load.h"
#include "vmmref/allocator.h"
#include "vmmref/subject.h"

namespace vmmref::bench {
namespace {

constexpr MockConfig kDevice{.capacity_bytes = 512 * GiB};

/// A request, or with no bytes a free, of the block in a slot.
struct Step {
  Bytes bytes = 0;
  std::uint32_t slot = 0;
  StreamId stream = 0;
};

struct Workload {
  std::size_t slots = 0;
  std::vector<Step> before;
  /// What is timed. It can follow itself.
  std::vector<Step> cycle;
  std::vector<Step> after;
};

/// Slots are used again, so that the benchmark's own table stays in the cache.
Workload trace_workload(const std::string& path) {
  Workload workload;
  std::map<BlockId, std::uint32_t> live;
  std::vector<std::uint32_t> unused;
  for (const Op& op : load_file(path).program.ops) {
    if (const auto* alloc = std::get_if<op::Alloc>(&op); alloc != nullptr && alloc->bytes != 0) {
      if (unused.empty()) unused.push_back(static_cast<std::uint32_t>(workload.slots++));
      workload.cycle.push_back({alloc->bytes, live[alloc->block] = unused.back(), alloc->stream});
      unused.pop_back();
    } else if (const auto* free = std::get_if<op::Free>(&op);
               free != nullptr && live.contains(free->block)) {
      unused.push_back(live.extract(free->block).mapped());
      workload.cycle.push_back({0, unused.back()});
    }
  }
  for (const auto& [block, slot] : live) workload.cycle.push_back({0, slot});
  return workload;
}

/// Replaces random blocks, of 256 bytes to 2 MiB with each order of magnitude as likely.
Workload random_workload(std::uint32_t live) {
  std::mt19937_64 engine(live);
  std::uniform_real_distribution<double> exponent(8, 21);
  const auto request = [&](std::uint32_t slot) {
    return Step{static_cast<Bytes>(std::exp2(exponent(engine))), slot};
  };
  Workload workload{live, {}, {}, {}};
  for (std::uint32_t slot = 0; slot < live; ++slot) {
    workload.before.push_back(request(slot));
    workload.after.push_back({0, slot});
  }
  while (workload.cycle.size() < std::max<std::size_t>(live, 200'000)) {
    const auto slot = static_cast<std::uint32_t>(engine() % live);
    workload.cycle.insert(workload.cycle.end(), {{0, slot}, request(slot)});
  }
  return workload;
}

class Streams {
 public:
  explicit Streams(MockDriver& mock) : mock_(mock) {}
  Stream operator[](StreamId id) {
    while (streams_.size() <= id) {
      (void)mock_.create_stream(0, StreamKind::non_blocking, streams_.emplace_back());
    }
    return streams_[id];
  }

 private:
  MockDriver& mock_;
  std::vector<Stream> streams_{Stream::legacy};
};

class Reference {
 public:
  Address allocate(Bytes bytes, StreamId id) {
    return allocator_.allocate({bytes, streams_[id]}).value();
  }
  void free(Address address) { (void)allocator_.free(address); }

 private:
  MockDriver mock_{kDevice};
  Streams streams_{mock_};
  Allocator allocator_{mock_, Config{}};
};

// NOLINTBEGIN(performance-no-int-to-ptr): device pointers and streams are numbers to the mock.
/// There is one for each process, which each benchmark leaves empty.
class Torch {
 public:
  static std::string set_up(const char* settings) {
    static const shim::Host host{&mock, [](const char* what) { throw std::runtime_error(what); },
                                 nullptr};
    const Peer peer = prepare_peer("torch");
    load_stand_ins().attach(&host);
    LibraryFunctions library({peer.library});
    alloc = reinterpret_cast<decltype(alloc)>(library.find("alloc"));
    release = reinterpret_cast<decltype(release)>(library.find("free"));
    trim = reinterpret_cast<decltype(trim)>(library.find("trim"));
    if (reinterpret_cast<decltype(&vmmref_subject_init)>(library.find("init"))(settings) != 0)
      throw InputError("PyTorch refuses its settings");
    return peer.title + " " + settings;
  }
  ~Torch() { trim(0); }

  static Address allocate(Bytes bytes, StreamId id) {
    return reinterpret_cast<Address>(alloc(bytes, 0, reinterpret_cast<CUstream_st*>(streams[id])));
  }
  static void free(Address address) { release(reinterpret_cast<void*>(address), 0, 0, nullptr); }

 private:
  static inline MockDriver mock{kDevice};
  static inline Streams streams{mock};
  static inline decltype(&vmmref_subject_alloc) alloc;
  static inline decltype(&vmmref_subject_free) release;
  static inline decltype(&vmmref_subject_trim) trim;
};
// NOLINTEND(performance-no-int-to-ptr)

template <class Contender>
void measure(benchmark::State& state, const Workload& workload) {
  Contender contender;
  std::vector<Address> slots(workload.slots);
  const auto run = [&](const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      if (step.bytes == 0) {
        contender.free(slots[step.slot]);
      } else {
        slots[step.slot] = contender.allocate(step.bytes, step.stream);
      }
    }
  };
  run(workload.before);
  for (int warm_up = 0; warm_up < 2; ++warm_up) run(workload.cycle);
  while (state.KeepRunningBatch(static_cast<benchmark::IterationCount>(workload.cycle.size()))) {
    run(workload.cycle);
  }
  run(workload.after);
}

void add(const std::string& name, const std::function<Workload()>& make, bool with_torch,
         bool once) {
  // Made on first use, so that a filter saves the time.
  const auto add_one = [&, made = std::make_shared<std::optional<Workload>>()](
                           const char* contender, auto run) {
    auto* added = benchmark::RegisterBenchmark((name + "/" + contender).c_str(),
                                               [=, make = make](benchmark::State& state) {
                                                 if (!*made) *made = make();
                                                 run(state, **made);
                                               });
    // Finding a number of iterations would repeat a long set-up.
    if (once) added->Iterations(1);
  };
  add_one("vmmref", measure<Reference>);
  if (with_torch) add_one("torch", measure<Torch>);
  add_one("list", measure<ListBestFit>);
}

void run_all(const std::vector<std::string>& arguments) {
  // Until a process has had a second thread, its locks cost next to nothing.
  std::thread([] {}).join();
  const bool with_torch = has_torch();
  benchmark::AddCustomContext(
      "torch",
      with_torch ? Torch::set_up(arguments.empty() ? "" : arguments[0].c_str()) : "not installed");
  std::vector<std::string> traces(arguments.begin() + (arguments.empty() ? 0 : 1), arguments.end());
  if (traces.empty()) {
    for (const char* name :
         {"gpt2_train", "llama_checkpointed", "llama_decode", "resnet_two_streams"}) {
      traces.push_back(fmt::format("{}/traces/{}.native.pickle.gz", VMMREF_SOURCE_DIR, name));
    }
  }
  for (const std::string& path : traces) {
    const std::string file = std::filesystem::path(path).filename();
    add(
        file.substr(0, file.find('.')), [path] { return trace_workload(path); }, with_torch, false);
  }
  for (std::uint32_t live = 1000; live <= 1'000'000; live *= 10) {
    add(
        fmt::format("random_{}", live), [live] { return random_workload(live); }, with_torch,
        live >= 100'000);
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace vmmref::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  try {
    vmmref::bench::run_all({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench_cached: %s\n", error.what());
    return 2;
  }
  return 0;
}
