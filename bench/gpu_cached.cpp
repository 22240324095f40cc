// Warm allocation and free on a GPU: the reference beside CUDA's stream-ordered allocator, which is
// told to keep its memory. cudaMallocAsync is cuMemAllocAsync, with the runtime's overhead on top.
//
//   bench_gpu_cached [benchmark flags] [TRACE...]
//
// The time is for one allocation and one free. No kernel runs.
#include "driver/cuda/api.h"
#include "gpu_support.h"
#include "trace/load.h"

namespace vmmref::bench {
namespace {

/// A request, or with no bytes a free.
struct Step {
  Bytes bytes = 0;
  std::size_t block = 0;
};

/// It ends with nothing live, so it can follow itself.
std::vector<Step> steps_of(const std::string& path) {
  std::vector<Step> steps;
  std::map<BlockId, std::size_t> live;
  std::size_t blocks = 0;
  for (const Op& op : load_file(path).program.ops) {
    if (const auto* alloc = std::get_if<op::Alloc>(&op); alloc != nullptr && alloc->bytes != 0) {
      steps.push_back({alloc->bytes, live[alloc->block] = blocks++});
    } else if (const auto* free = std::get_if<op::Free>(&op);
               free != nullptr && live.contains(free->block)) {
      steps.push_back({0, live.extract(free->block).mapped()});
    }
  }
  for (const auto& [id, block] : live) steps.push_back({0, block});
  if (steps.empty()) throw std::runtime_error(path + " allocates nothing");
  return steps;
}

class Reference {
 public:
  Reference(Driver& driver, Stream stream) : allocator_(driver, Config{}), stream_(stream) {}
  Address allocate(Bytes bytes) { return allocator_.allocate({bytes, stream_}).value(); }
  void free(Address address) { must(allocator_.free(address)); }

 private:
  Allocator allocator_;
  Stream stream_;
};

class MallocAsync {
 public:
  MallocAsync(Driver& /*driver*/, Stream stream) : stream_(stream) {
    constexpr int kReleaseThreshold = 4;
    Bytes never = ~Bytes{0};
    cuda::Context context{};
    must(api_.context_retain(&context, 0));
    must(api_.context_push(context));
    must(cuda::Entry<void**, int>("cuDeviceGetDefaultMemPool")(&pool_, 0));
    must(cuda::Entry<void*, int, void*>("cuMemPoolSetAttribute")(pool_, kReleaseThreshold, &never));
  }
  MallocAsync(const MallocAsync&) = delete;
  MallocAsync& operator=(const MallocAsync&) = delete;
  ~MallocAsync() {
    cuda::Context context{};
    cuda::ignore(api_.context_synchronize());
    cuda::ignore(trim_(pool_, 0));
    cuda::ignore(api_.context_pop(&context));
    cuda::ignore(api_.context_release(0));
  }

  Address allocate(Bytes bytes) {
    Address address = 0;
    must(allocate_(&address, bytes, stream_));
    return address;
  }
  void free(Address address) { must(free_(address, stream_)); }

 private:
  cuda::Api api_;
  cuda::Entry<Address*, Bytes, Stream> allocate_{"cuMemAllocAsync"};
  cuda::Entry<Address, Stream> free_{"cuMemFreeAsync"};
  cuda::Entry<void*, Bytes> trim_{"cuMemPoolTrimTo"};
  Stream stream_;
  void* pool_ = nullptr;
};

template <class Contender>
void measure(benchmark::State& state, Driver& driver, Stream stream,
             const std::vector<Step>& steps) {
  Contender contender(driver, stream);
  std::vector<Address> addresses(steps.size() / 2);
  const auto run = [&] {
    for (const Step& step : steps) {
      if (step.bytes == 0) {
        contender.free(addresses[step.block]);
      } else {
        addresses[step.block] = contender.allocate(step.bytes);
      }
    }
  };
  for (int warm_up = 0; warm_up < 2; ++warm_up) run();
  while (state.KeepRunningBatch(static_cast<benchmark::IterationCount>(addresses.size()))) run();
}

void run_all(const std::vector<std::string>& arguments) {
  const std::unique_ptr<Testbed> driver = load_cuda_driver();
  Stream stream{};
  must(driver->create_stream(0, StreamKind::non_blocking, stream));
  std::map<std::string, std::vector<Step>> workloads{{"pair_of_1MiB", {{MiB, 0}, {0, 0}}}};
  for (const auto& [name, path] : trace_paths(arguments)) workloads[name] = steps_of(path);
  for (const auto& [name, steps] : workloads) {
    for (const auto& [contender, run] : {std::pair{"/vmmref", &measure<Reference>},
                                         std::pair{"/cuMemAllocAsync", &measure<MallocAsync>}}) {
      // A fixed count, since each trial run would fill the cache anew.
      benchmark::RegisterBenchmark((name + contender).c_str(), run, std::ref(*driver), stream,
                                   std::cref(steps))
          ->Iterations(500'000);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  must(driver->destroy_stream(0, stream));
}

}  // namespace
}  // namespace vmmref::bench

int main(int argc, char** argv) {
  return vmmref::bench::run_main(argc, argv, vmmref::bench::run_all);
}
