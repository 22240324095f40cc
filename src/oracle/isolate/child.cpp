// What happens in the child.
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "oracle/isolate/child_process.h"
#include "oracle/isolate/journal.h"
#include "oracle/run/interpreter.h"

namespace vmmref {
namespace {

using Ending = Journal::Ending;

Journal* own_journal = nullptr;
std::array<struct sigaction, NSIG> old_actions;

[[noreturn]] void end_child(Ending ending, Journal::Entry entry = "") {
  own_journal->ending = own_journal->write(std::move(entry)) ? ending : Ending::host_is_short;
  // Wakes the parent, even if a child of the subject's holds the pipe open.
  std::ignore = write(STDERR_FILENO, "\n", 1);
  _exit(0);
}

/// Notes the first frame that is neither this one nor the C or C++ runtime's, as an offset in its
/// library. Then whatever would have happened does: a sanitizer may have a handler too.
void note_crash(int signal, siginfo_t* info, void* /*context*/) {
  if (host_is_short()) end_child(Ending::host_is_short);
  own_journal->signal = signal;
  const bool was_sent = info->si_code <= 0;
  // The kernel gives null for what is no address at all, such as the bytes of freed memory.
  if (signal == SIGSEGV && !was_sent) {
    own_journal->fault_address = info->si_code == SI_KERNEL
                                     ? Journal::kNoAddress
                                     : reinterpret_cast<std::uint64_t>(info->si_addr);
  }
  std::array<void*, 32> frames{};
  const int count = backtrace(frames.data(), frames.size());
  bool is_below_signal = false;
  for (int i = 0; i < count && own_journal->site == 0; ++i) {
    Dl_info module{};
    if (dladdr(frames[i], &module) == 0) continue;
    const auto is = [&](const char* name) {
      return std::strstr(module.dli_fname, name) != nullptr;
    };
    const bool is_runtime = is("/libc.so") || is("/libstdc++") || is("/libgcc_s");
    if (is_below_signal && !is_runtime)
      own_journal->site = static_cast<char*>(frames[i]) - static_cast<char*>(module.dli_fbase);
    is_below_signal |= is_runtime;
  }
  sigaction(signal, &old_actions[signal], nullptr);
  if (was_sent) raise(signal);
}

void set_up_process(int output) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  static std::array<char, 128 * KiB> spare_stack;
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

}  // namespace

void end_child_at_unmodelled(const char* what) { end_child(Ending::unmodelled, what); }
void end_child_at_too_many_calls(const char* what) { end_child(Ending::too_many_calls, what); }

// NOLINTNEXTLINE(bugprone-exception-escape): to terminate is better than to run the parent's code.
void run_child(const Executor& inner, const Program& program, RunOptions options, Journal& journal,
               int output) noexcept {
  own_journal = &journal;
  set_up_process(output);
  options.on_op = [&](std::size_t index) { journal.op_index = index; };
  options.on_added = [&](const Added& added) { journal.write(added); };
  options.on_step = [&](const Step& step) {
    journal.kind = step.kind;
    // No driver is needed to refuse more than the device has.
    journal.met_error = journal.met_oom =
        step.request.bytes > program.capacity_bytes.value_or(MockConfig{}.capacity_bytes);
    ++journal.steps;
  };
  options.on_call = [&, log = std::exchange(options.log_calls, false)](const LoggedCall& call) {
    const Result result = call.record.result;
    journal.met_error |= result != Result::success && result != Result::not_ready;
    journal.met_oom |= result == Result::out_of_memory;
    if (log) journal.write(call);
  };
  try {
    end_child(Ending::finished, inner(program, options));
  } catch (const InputError& error) {
    end_child(Ending::bad_input, error.what());
  } catch (const std::bad_alloc&) {
    end_child(Ending::host_is_short);
  }
}

}  // namespace vmmref
