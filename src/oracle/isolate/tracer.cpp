#include "oracle/isolate/tracer.h"

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <csignal>
#include <cstring>

#include "oracle/isolate/journal.h"

namespace vmmref::tracer {
namespace {

struct FreedChunk {
  const void* chunk = nullptr;
  RawStack stack;
};
/// More than the quarantine holds.
constexpr std::size_t kRememberedFrees = 1100;

struct Trace {
  Journal& journal;
  std::uint64_t first_detailed_step;
  std::vector<FreedChunk> frees{first_detailed_step != UINT64_MAX ? kRememberedFrees : 0};
  std::atomic<std::size_t> free_count = 0;
  bool in_step = false;
  /// Whether the last thing seen in the step is a free of host memory.
  bool ends_in_free = false;
};
Trace* trace = nullptr;

bool is_detailed() {
  return trace != nullptr && trace->journal.steps >= trace->first_detailed_step;
}

struct Module {
  std::uintptr_t address = 0;
  /// Empty for the executable.
  const char* path = nullptr;
  std::uintptr_t base = 0;
};

Module module_at(std::uintptr_t address) {
  Module module{address};
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* wanted) {
    Module& found = *static_cast<Module*>(wanted);
    for (const auto& header : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (header.p_type != PT_LOAD ||
          found.address - info->dlpi_addr - header.p_vaddr >= header.p_memsz)
        continue;
      found = {found.address, info->dlpi_name, info->dlpi_addr};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &module);
  return module;
}

/// The C and C++ runtimes, the sanitizers and the stand-ins.
bool is_runtime(const char* path) {
  const char* slash = std::strrchr(path, '/');
  const std::string_view name = slash != nullptr ? slash + 1 : path;
  return std::ranges::any_of(std::array{"libc.so", "libpthread", "libstdc++", "libc++", "libgcc_s",
                                        "libunwind", "ld-linux", "linux-vdso", "libasan",
                                        "libubsan", "libclang_rt", "libcuda.so", "libcudart.so"},
                             [&](const char* start) { return name.starts_with(start); });
}

void push(RawStack& stack, Journal& journal, const Module& module, std::uintptr_t function) {
  const char* path = *module.path != 0 ? module.path : "/proc/self/exe";
  for (std::size_t i = 0; i < journal.modules.size() && stack.depth < stack.frames.size(); ++i) {
    char* known = journal.modules[i].data();
    if (*known == 0) std::strncpy(known, path, PATH_MAX - 1);
    if (std::strcmp(known, path) != 0) continue;
    stack.frames[stack.depth++] = {i & 0xff, (module.address - module.base) & (~0ULL >> 8),
                                   function - module.base};
    return;
  }
}

struct Walk {
  Journal& journal;
  RawStack in_libraries{};
  RawStack in_executable{};
  bool is_below_signal = false;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* context, void* state) {
  Walk& walk = *static_cast<Walk*>(state);
  int is_exact = 0;
  const std::uintptr_t next = _Unwind_GetIPInfo(context, &is_exact);
  walk.is_below_signal |= is_exact != 0;
  // A return address belongs to the line after the call.
  const Module module = module_at(is_exact != 0 ? next : next - 1);
  if (module.path == nullptr || is_runtime(module.path)) return _URC_NO_REASON;
  if (*module.path != 0) {
    push(walk.in_libraries, walk.journal, module, _Unwind_GetRegionStart(context));
  } else if (walk.is_below_signal && walk.in_executable.depth == 0) {
    push(walk.in_executable, walk.journal, module, _Unwind_GetRegionStart(context));
  }
  const bool is_full = walk.in_libraries.depth == walk.in_libraries.frames.size();
  return is_full ? _URC_END_OF_STACK : _URC_NO_REASON;
}

void write(Sighting::Kind kind, const RawStack& stack, const CallRecord& call = {}) {
  trace->journal.write(Sighting{kind, trace->journal.steps, call, stack});
}

/// AddressSanitizer has the heap, and ends the process with no signal.
void hook_sanitizer() {
  using Hook = void (*)(const void*);
  using Install = int (*)(void (*)(const void*, std::size_t), Hook);
  if (void* install = dlsym(RTLD_DEFAULT, "__sanitizer_install_malloc_and_free_hooks"))
    reinterpret_cast<Install>(install)([](const void*, std::size_t) {}, see_host_free);
  if (void* set = dlsym(RTLD_DEFAULT, "__sanitizer_set_death_callback"))
    reinterpret_cast<void (*)(void (*)())>(set)(see_death);
}

}  // namespace

RawStack take_stack(Journal& journal) {
  Walk walk{journal};
  _Unwind_Backtrace(visit_frame, &walk);
  return walk.in_libraries.depth != 0 ? walk.in_libraries : walk.in_executable;
}

void start(Journal& journal, std::uint64_t first_detailed_step) {
  trace = new Trace{journal, first_detailed_step};
  hook_sanitizer();
  std::atexit(see_death);
  struct sigaction sample {};
  sample.sa_handler = [](int) { see_death(); };
  sample.sa_flags = SA_RESTART | SA_ONSTACK;
  sigaction(kSampleSignal, &sample, nullptr);
}

void set_in_step(bool in_step) {
  if (trace == nullptr) return;
  trace->in_step = in_step;
  if (std::exchange(trace->ends_in_free, false))
    write(Sighting::Kind::host_free,
          trace->frees[(trace->free_count - 1) % kRememberedFrees].stack);
}

void see(Sighting::Kind kind, const CallRecord& call) {
  if (trace == nullptr) return;
  const RawStack stack = take_stack(trace->journal);
  if (stack.depth == 0) return;
  trace->ends_in_free &= kind != Sighting::Kind::call;
  write(kind, stack, call);
}

void see_death() {
  if (trace == nullptr) return;
  Journal& journal = trace->journal;
  const std::size_t count = journal.last_stack_count;
  if (count == journal.last_stacks.size()) return;
  journal.last_stacks[count] = take_stack(journal);
  journal.last_stack_count = count + 1;
}

void see_entry(std::string_view name, void* function) {
  if (!is_detailed() || function == nullptr) return;
  const auto address = reinterpret_cast<std::uintptr_t>(function);
  Sighting seen{trace->in_step ? Sighting::Kind::entered : Sighting::Kind::asked,
                trace->journal.steps};
  name.copy(seen.function.data(), seen.function.size() - 1);
  push(seen.stack, trace->journal, module_at(address), address);
  trace->journal.write(seen);
}

void see_host_free(const void* chunk) {
  if (!is_detailed() || !trace->in_step) return;
  const RawStack stack = take_stack(trace->journal);
  if (stack.depth == 0) return;
  trace->frees[trace->free_count++ % kRememberedFrees] = {chunk, stack};
  trace->ends_in_free = true;
}

void blame_host_free(const void* chunk) {
  if (trace == nullptr) return;
  // For a double free, the latest is the second one.
  const FreedChunk* first = nullptr;
  const std::size_t count = trace->free_count;
  for (std::size_t i = count - std::min(count, kRememberedFrees); i < count; ++i) {
    const FreedChunk& freed = trace->frees[i % kRememberedFrees];
    if (freed.chunk == chunk && (first == nullptr || i + 1 < count)) first = &freed;
  }
  if (first != nullptr) write(Sighting::Kind::misused_free, first->stack);
}

}  // namespace vmmref::tracer
