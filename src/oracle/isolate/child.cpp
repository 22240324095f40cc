// What happens in the child.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "oracle/isolate/journal.h"
#include "oracle/isolate/memory_image.h"
#include "oracle/isolate/tracer.h"
#include "oracle/run/interpreter.h"
#include "oracle/threads/rebinding.h"
#include "program/operations.h"

namespace vmmref {
namespace {

using Ending = Journal::Ending;

Journal* own_journal = nullptr;
std::array<struct sigaction, NSIG> old_actions;

void tell_parent(Ending ending, Journal::Entry entry) {
  own_journal->ending = own_journal->write(std::move(entry)) ? ending : Ending::host_is_short;
  // Wakes the parent, even if a child of the subject's holds the pipe open.
  std::ignore = write(STDERR_FILENO, "\n", 1);
}

[[noreturn]] void end_child(Ending ending, Journal::Entry entry = "") {
  tell_parent(ending, std::move(entry));
  _exit(0);
}

/// Notes the subject's first frame. Then whatever would have happened does: a sanitizer may have a
/// handler too.
void note_crash(int signal, siginfo_t* info, void* /*context*/) {
  threads::self = nullptr;
  if (host_is_short()) end_child(Ending::host_is_short);
  own_journal->signal = signal;
  const bool was_sent = info->si_code <= 0;
  // The kernel gives null for what is no address at all, such as the bytes of freed memory.
  if (signal == SIGSEGV && !was_sent) {
    own_journal->fault_address = info->si_code == SI_KERNEL
                                     ? Journal::kNoAddress
                                     : reinterpret_cast<std::uint64_t>(info->si_addr);
  }
  own_journal->site = take_stack(own_journal->modules, {.with_python = false}).frames[0].offset;
  tracer::see_death();
  sigaction(signal, &old_actions[signal], nullptr);
  if (was_sent) raise(signal);
}

void set_up_process(int output, std::span<char> spare_stack) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_flags = 0, .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_sigaction = note_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT})
    sigaction(signal, &action, &old_actions[signal]);
  std::set_new_handler([] {
    if (host_is_short()) end_child(Ending::host_is_short);
    throw std::bad_alloc();
  });
}

RunResult run_journalled(const Executor& inner, const Program& program, RunOptions options) {
  Journal& journal = *own_journal;
  options.on_op = [&](std::size_t index) { journal.op_index = index; };
  options.on_added = [&](const Added& added) { journal.write(added); };
  const auto note_result = [&](const CallRecord& call) {
    journal.met_error |= call.result != Result::success && call.result != Result::not_ready;
    journal.met_oom |= call.result == Result::out_of_memory;
  };
  options.on_step = [&](const Step& step) {
    journal.kind = step.kind;
    // No driver is needed to refuse more than the device has.
    journal.met_error = journal.met_oom = step.request.bytes > capacity_of(program);
    std::ranges::for_each(step.calls, note_result);
    ++journal.steps;
    tracer::set_in_step(true);
  };
  options.on_call = [&, log = std::exchange(options.log_calls, false)](const LoggedCall& call) {
    note_result(call.record);
    if (log) journal.write(call);
    tracer::see(Sighting::Kind::call, call.record);
  };
  if (options.trace) {
    tracer::start(journal, options.first_detailed_step);
    options.on_return = [] { tracer::set_in_step(false); };
    options.on_stuck = tracer::see_stuck;
    options.on_note = [] { tracer::see(Sighting::Kind::note); };
  }
  return inner(program, options);
}

Order next_order() {
  while (sem_wait(&own_journal->has_order) != 0) {
  }
  Order order = std::get<Order>(own_journal->read().at(0));
  own_journal->used = 0;
  return order;
}

/// Whatever a run allocates is gone, or forgotten, by the time that the image is put back.
[[noreturn]] void serve(const Executor& inner, const Program& program, const RunOptions& options,
                        const MemoryImage& image) {
  const auto run = [&](const Program& next, const RunOptions& how) {
    RunResult result = run_journalled(inner, next, how);
    own_journal->stays = image.is_enough();
    if (!own_journal->stays) end_child(Ending::finished, std::move(result));
    tell_parent(Ending::finished, std::move(result));
  };
  for (run(program, options);;) {
    image.restore();
    const Order order = next_order();
    run(order.program, order.options);
  }
}

}  // namespace

void end_child_at_unmodelled(const char* what) { end_child(Ending::unmodelled, what); }
void end_child_at_too_many_calls(const char* what) {
  tracer::see_death();
  end_child(Ending::too_many_calls, what);
}

// NOLINTNEXTLINE(bugprone-exception-escape): to terminate is better than to run the parent's code.
void run_child(const Executor& inner, const Preparation& prepare, const Program& program,
               const RunOptions& options, Journal& journal, int output) noexcept {
  own_journal = &journal;
  std::array<char, 128 * KiB> spare_stack;
  set_up_process(output, spare_stack);
  try {
    if (!prepare) end_child(Ending::finished, run_journalled(inner, program, options));
    MemoryImage image;
    const bool is_prepared = prepare();
    if (is_prepared && program.claims.threads) threads::rebind();
    journal.is_resettable = is_prepared && image.take();
    if (!journal.is_resettable) _exit(0);
    serve(inner, program, options, image);
  } catch (const InputError& error) {
    end_child(Ending::bad_input, error.what());
  } catch (const std::bad_alloc&) {
    end_child(Ending::host_is_short);
  }
}

}  // namespace vmmref
