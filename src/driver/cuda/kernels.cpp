#include "driver/cuda/kernels.h"

#include <algorithm>
#include <utility>

namespace vmmref::cuda {

constexpr const char* kKernelsPtx =
#include "kernels.ptx.inc"
    ;
namespace {

constexpr unsigned kBlockThreads = 256;
/// Enough waves of blocks that a multiprocessor which is busy with use() holds up no other.
constexpr Bytes kBlocksPerMultiprocessor = 64;

/// Scattered, or close tags would give one pattern at different offsets.
std::uint64_t seed_of(Tag tag) {
  std::uint64_t seed = static_cast<std::uint64_t>(tag) + 0x2545f4914f6cdd1d;
  for (int round = 0; round < 3; ++round) seed = (seed ^ (seed >> 32)) * 0xd6e8feb86659fd93;
  return seed;
}

}  // namespace

Kernels::~Kernels() {
  if (module_ != Module::none) ignore(api_.module_unload(module_));
}

Result Kernels::load() {
  const std::lock_guard lock(mutex_);
  if (module_ != Module::none) return Result::success;
  Module module = Module::none;
  if (const Result result = api_.module_load(&module, kKernelsPtx); failed(result)) return result;
  const Result result = find_symbols(module);
  if (failed(result)) {
    ignore(api_.module_unload(module));
  } else {
    module_ = module;
  }
  return result;
}

// A driver that loads lazily loads each function when it is looked up, so no launch has to.
Result Kernels::find_symbols(Module module) {
  Result result = api_.module_function(&fill_, module, "fill");
  if (!failed(result)) result = api_.module_function(&compare_, module, "compare");
  if (!failed(result)) result = api_.module_function(&use_, module, "use");
  return failed(result) ? result : api_.module_global(&counter_, nullptr, module, "wrong_bytes");
}

unsigned Kernels::blocks_for(Bytes bytes) const {
  const Bytes for_each_word = bytes / (sizeof(std::uint64_t) * kBlockThreads) + 1;
  return static_cast<unsigned>(
      std::min(for_each_word, kBlocksPerMultiprocessor * multiprocessors_));
}

Result Kernels::launch(const Function& function, unsigned blocks, Arguments arguments,
                       Stream stream) {
  if (const Result result = load(); failed(result)) return result;
  std::array<void*, 3> pointers{&arguments[0], &arguments[1], &arguments[2]};
  return api_.launch(function, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream, pointers.data(),
                     nullptr);
}

Result Kernels::fill(Address address, Bytes bytes, Tag tag, Stream stream) {
  return launch(fill_, blocks_for(bytes), {address, bytes, seed_of(tag)}, stream);
}

Result Kernels::compare(Address address, Bytes bytes, Tag tag, Stream stream) {
  return launch(compare_, blocks_for(bytes), {address, bytes, seed_of(tag)}, stream);
}

Result Kernels::use(Address address, Bytes bytes, std::chrono::nanoseconds time, Stream stream) {
  const auto time_ns = static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 0));
  // One block, so that work on other streams can run beside it.
  return launch(use_, 1, {address, bytes, time_ns}, stream);
}

Result Kernels::take_wrong_bytes(Bytes& bytes) {
  if (const Result result = api_.context_synchronize(); failed(result)) return result;
  const std::lock_guard lock(mutex_);
  Bytes total = 0;
  if (module_ != Module::none) {
    const Result result = api_.copy_to_host(&total, counter_, sizeof total);
    if (failed(result)) return result;
  }
  bytes = total - std::exchange(taken_bytes_, total);
  return Result::success;
}

}  // namespace vmmref::cuda
