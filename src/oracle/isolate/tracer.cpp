#include "oracle/isolate/tracer.h"

#include <dlfcn.h>

#include <csignal>

#include "oracle/isolate/journal.h"
#include "oracle/threads/scheduler.h"

namespace vmmref::tracer {
namespace {

struct FreedChunk {
  const void* chunk = nullptr;
  RawStack stack;
};
/// More than the quarantine holds.
constexpr std::size_t kRememberedFrees = 1100;
/// A stack for each would make an endless retry so slow that it passed for a hang.
constexpr std::size_t kMostRefusals = 1024;

struct Trace {
  Journal& journal;
  std::uint64_t first_detailed_step;
  std::vector<FreedChunk> frees{first_detailed_step != UINT64_MAX ? kRememberedFrees : 0};
  std::atomic<std::size_t> free_count = 0;
  bool in_step = false;
  /// Whether the last thing seen in the step is a free of host memory.
  bool ends_in_free = false;
  /// In the step, with no fault to blame.
  std::atomic<std::size_t> refusals = 0;
};
Trace* trace = nullptr;

bool is_detailed() {
  return trace != nullptr && trace->journal.steps >= trace->first_detailed_step;
}

RawStack own_stack() {
  const threads::Ours ours;
  const bool is_free = threads::self != nullptr && threads::self->scheduler->is_python_free();
  return take_stack(trace->journal.modules, {.is_python_free = is_free});
}

void write(Sighting::Kind kind, const RawStack& stack, const CallRecord& call = {}) {
  const threads::Ours ours;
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
  trace->refusals = 0;
  if (std::exchange(trace->ends_in_free, false))
    write(Sighting::Kind::host_free,
          trace->frees[(trace->free_count - 1) % kRememberedFrees].stack);
}

void see(Sighting::Kind kind, const CallRecord& call) {
  if (trace == nullptr) return;
  if (call.result != Result::success && !call.injected && ++trace->refusals > kMostRefusals) return;
  const RawStack stack = own_stack();
  if (stack.depth == 0) return;
  trace->ends_in_free &= kind != Sighting::Kind::call;
  write(kind, stack, call);
}

void see_stuck(const std::string& thread) {
  Sighting seen{Sighting::Kind::stuck, trace->journal.steps, {}, own_stack()};
  thread.copy(seen.function.data(), seen.function.size() - 1);
  trace->journal.write(seen);
}

void see_death() {
  if (trace == nullptr) return;
  Journal& journal = trace->journal;
  const std::size_t count = journal.last_stack_count;
  if (count == journal.last_stacks.size()) return;
  journal.last_stacks[count] = own_stack();
  journal.last_stack_count = count + 1;
}

void see_entry(std::string_view name, void* function, std::span<const PythonFrame> in_python) {
  if (!is_detailed() || function == nullptr) return;
  ModuleTable& modules = trace->journal.modules;
  Sighting seen{trace->in_step ? Sighting::Kind::entered : Sighting::Kind::asked,
                trace->journal.steps};
  name.copy(seen.function.data(), seen.function.size() - 1);
  seen.stack = in_python.empty() ? stack_at(modules, function) : stack_of(modules, in_python);
  trace->journal.write(seen);
}

void see_raised(std::span<const PythonFrame> traceback) {
  if (trace != nullptr && !traceback.empty())
    write(Sighting::Kind::thrown, stack_of(trace->journal.modules, traceback));
}

void see_host_free(const void* chunk) {
  if (!is_detailed() || !trace->in_step) return;
  // Python may be the one who frees, and cannot be asked in the middle of that.
  const RawStack stack = take_stack(trace->journal.modules, {.with_python = false});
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
