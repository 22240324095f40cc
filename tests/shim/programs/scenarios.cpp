// Somebody's CUDA program, for `vmmref run`. Each argument is a step, and prints its results.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>
#include <thread>
#include <vector>

#include "../cuda_names.h"

namespace vmmref::shim {
namespace {

Address block = 0;

void show(Result result) { std::printf("%d\n", static_cast<int>(result)); }

/// Made before the first call to CUDA, and so destroyed after anything that such a call makes.
struct FreeAtExit {
  Address address = 0;
  ~FreeAtExit() {
    if (address != 0) show(cudaFree(address));
  }
} free_at_exit;

void write_on_two_streams() {
  for (int i = 0; i < 2; ++i) {
    Stream stream{};
    show(cudaStreamCreateWithFlags(&stream, kStreamNonBlocking));
    show(cudaMemsetAsync(block, i, MiB, stream));
  }
}

void allocate_on_threads() {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int i = 0; i < 100; ++i) {
        Address own = 0;
        if (cudaMalloc(&own, KiB) != Result::success || cudaFree(own) != Result::success)
          std::abort();
      }
    });
  }
}

/// The child takes the remaining steps, and then the parent takes them too.
void fork_and_wait() {
  if (const pid_t child = fork(); child != 0) waitpid(child, nullptr, 0);
}

void describe_device() {
  int count = 0;
  Bytes free_bytes = 0;
  Bytes total_bytes = 0;
  show(cudaGetDeviceCount(&count));
  show(cudaMemGetInfo(&free_bytes, &total_bytes));
  std::printf("%d\n%lu\n", count, total_bytes);
}

/// The first cannot end until both have been launched.
void launch_host_functions() {
  static std::atomic<bool> launched = false;
  static std::atomic<int> digits = 0;
  const auto first = [](void*) {
    launched.wait(false);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    digits = digits * 10 + 1;
  };
  show(cuLaunchHostFunc(Stream::legacy, first, nullptr));
  show(cuLaunchHostFunc(
      Stream::legacy, [](void*) { digits = digits * 10 + 2; }, nullptr));
  launched = true;
  launched.notify_all();
  show(cuStreamSynchronize(Stream::legacy));
  std::printf("%d\n", digits.load());
}

void take_step(std::string_view name) {
  const std::map<std::string_view, void (*)()> steps{
      {"alloc", [] { show(cudaMalloc(&block, 3 * MiB)); }},
      {"free", [] { show(cudaFree(block)); }},
      {"free-at-exit", [] { free_at_exit.address = block; }},
      {"second-device", [] { show(cudaSetDevice(1)); }},
      {"reset", [] { show(cudaDeviceReset()); }},
      {"launch", [] { show(cudaLaunchKernel(nullptr, {}, {}, nullptr, 0, Stream::legacy)); }},
      {"graph", [] { show(cudaGraphExecUpdate(nullptr, nullptr, nullptr)); }},
      {"export-table", [] { show(cuGetExportTable(nullptr, nullptr)); }},
      {"kill", [] { std::raise(SIGKILL); }},
      {"race", write_on_two_streams},
      {"threads", allocate_on_threads},
      {"host-functions", launch_host_functions},
      {"fork", fork_and_wait},
      {"describe", describe_device},
  };
  steps.at(name)();
}

}  // namespace
}  // namespace vmmref::shim

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (int i = 1; i < argc; ++i) vmmref::shim::take_step(argv[i]);
}
