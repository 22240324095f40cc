#include "fuzzer/feedback.h"

#include <sys/mman.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker and the compiler choose these names.
extern "C" {
extern std::uint8_t __start___sancov_cntrs[] __attribute__((weak));
extern std::uint8_t __stop___sancov_cntrs[] __attribute__((weak));
}

namespace vmmref::feedback {
namespace {

constexpr std::size_t kComparisons = 1021;

/// Both lie in shared memory.
std::span<std::uint8_t> covered;
std::span<Comparison> compared;
/// Not 0 while the subject allocates or frees a block.
Bytes request_bytes = 0;

std::span<std::uint8_t> counters() { return {&*__start___sancov_cntrs, &*__stop___sancov_cntrs}; }

template <class T>
std::span<T> shared(std::size_t count) {
  void* memory = mmap(nullptr, count * sizeof(T) + 1, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<T*>(memory), count};
}

// What runs on each traced comparison must have none of its own.
#ifdef __clang__
#define VMMREF_UNTRACED __attribute__((no_sanitize("coverage")))
#else
#define VMMREF_UNTRACED
#endif

VMMREF_UNTRACED void note(std::uint64_t left, std::uint64_t right, std::uintptr_t place) {
  // Anything larger is an address.
  if (request_bytes == 0 || left == right || (left | right) >= TiB) return;
  compared.data()[place % kComparisons] = {left, right, request_bytes};
}

}  // namespace

Executor recording(Executor inner) {
  covered = shared<std::uint8_t>(counters().size());
  compared = shared<Comparison>(kComparisons);
  return [inner = std::move(inner)](const Program& program, RunOptions options) {
    options.on_step = [tell = options.on_step](const Step& step) {
      tell(step);
      request_bytes = step.request.bytes;
    };
    options.on_return = [] { request_bytes = 0; };
    std::ranges::fill(counters(), 0);
    RunResult result = inner(program, options);
    std::ranges::transform(counters(), covered, covered.begin(),
                           [](auto a, auto b) { return std::max(a, b); });
    return result;
  };
}

void hand_over_coverage() {
  std::ranges::copy(covered, counters().begin());
  std::ranges::fill(covered, 0);
}

std::span<const Comparison> comparisons() { return compared; }

// vmmref_add_fuzzer links with --wrap for each of these, since libFuzzer's own would learn of the
// operands only in the child.
#define VMMREF_CALLER reinterpret_cast<std::uintptr_t>(__builtin_return_address(0))
#define VMMREF_WRAP(NAME, TYPE)                                                         \
  extern "C" VMMREF_UNTRACED void __wrap___sanitizer_cov_trace_##NAME(TYPE a, TYPE b) { \
    note(a, b, VMMREF_CALLER);                                                          \
  }
VMMREF_WRAP(cmp4, std::uint32_t)
VMMREF_WRAP(cmp8, std::uint64_t)
VMMREF_WRAP(const_cmp2, std::uint16_t)
VMMREF_WRAP(const_cmp4, std::uint32_t)
VMMREF_WRAP(const_cmp8, std::uint64_t)

/// `cases` has their number, their width, and then their values.
extern "C" VMMREF_UNTRACED void __wrap___sanitizer_cov_trace_switch(std::uint64_t value,
                                                                    const std::uint64_t* cases) {
  for (std::uint64_t i = 0; i < cases[0]; ++i) note(cases[2 + i], value, VMMREF_CALLER + i);
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace vmmref::feedback
