// Runs a program in a child process, and makes a result of however that ends.
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "oracle/archive.h"
#include "oracle/execute.h"
#include "oracle/watchdog.h"
#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostLoggedCalls = 1 << 20;
constexpr std::size_t kMostOutputBytes = 1 << 16;
constexpr char kResult = 'R';
constexpr char kInputError = 'E';
constexpr char kUnmodelled = 'U';
constexpr char kTooManyCalls = 'C';

/// In a child, where its answer goes.
int answer_descriptor = -1;

/// What the parent needs even if the child dies. Only the pages that are written take memory.
struct Shared {
  std::atomic<std::size_t> op_index;
  std::atomic<std::uint64_t> steps;
  /// The last step in which a driver call failed.
  std::atomic<std::uint64_t> refused_step;
  std::atomic<std::size_t> call_count;
  LoggedCall calls[kMostLoggedCalls];
};

[[noreturn]] void fail(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

struct Unmap {
  void operator()(Shared* shared) const { munmap(shared, sizeof(Shared)); }
};

std::unique_ptr<Shared, Unmap> map_shared() {
  void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail("mmap");
  return std::unique_ptr<Shared, Unmap>(static_cast<Shared*>(memory));
}

class Pipe {
 public:
  Pipe() {
    if (pipe(ends_) != 0) fail("pipe");
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    close(ends_[0]);
    close_writing_end();
  }
  int reading_end() const { return ends_[0]; }
  int writing_end() const { return ends_[1]; }
  void close_writing_end() {
    if (ends_[1] >= 0) close(std::exchange(ends_[1], -1));
  }

 private:
  int ends_[2] = {-1, -1};
};

[[noreturn]] void answer_and_exit(char kind, std::string_view text) {
  const std::string message = kind + std::string(text);
  for (std::string_view rest = message; !rest.empty();) {
    const ssize_t written = write(answer_descriptor, rest.data(), rest.size());
    if (written < 0) _exit(1);
    rest.remove_prefix(static_cast<std::size_t>(written));
  }
  _exit(0);
}

[[noreturn]] void run_child(const Executor& inner, const Program& program, RunOptions options,
                            Shared& shared, const Pipe& answer, const Pipe& output) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // Ctrl-C is for the parent, and must not look like a crash.
  std::signal(SIGINT, SIG_IGN);
  dup2(output.writing_end(), STDOUT_FILENO);
  dup2(output.writing_end(), STDERR_FILENO);
  answer_descriptor = answer.writing_end();
  options.on_op = [&](std::size_t index) {
    shared.op_index = index;
    ++shared.steps;
  };
  options.on_call = [&, log = std::exchange(options.log_calls, false)](const LoggedCall& call) {
    if (call.record.result == Result::out_of_memory) shared.refused_step = shared.steps.load();
    if (log && shared.call_count < kMostLoggedCalls) shared.calls[shared.call_count++] = call;
  };
  try {
    answer_and_exit(kResult, pack(inner(program, options)));
  } catch (const InputError& error) {
    answer_and_exit(kInputError, error.what());
  }
}

struct Heard {
  std::string answer;
  std::string output;
  Watchdog::Verdict hang = Watchdog::Verdict::none;
};

/// Reads both pipes until the child closes them, or stays at one operation for too long.
Heard listen(const Pipe& answer, const Pipe& output, const Shared& shared, pid_t child,
             const RunOptions& options) {
  Heard heard;
  pollfd pipes[] = {{answer.reading_end(), POLLIN, 0}, {output.reading_end(), POLLIN, 0}};
  Watchdog watchdog(child, options.patience);
  while ((pipes[0].fd >= 0 || pipes[1].fd >= 0) && heard.hang == Watchdog::Verdict::none) {
    if (poll(pipes, 2, Watchdog::kIntervalMs) < 0) continue;
    for (pollfd& each : pipes) {
      if (each.revents == 0) continue;
      char buffer[1 << 14];
      const ssize_t count = read(each.fd, buffer, sizeof buffer);
      if (count <= 0) each.fd = -1;
      std::string& text = &each == pipes ? heard.answer : heard.output;
      if (count > 0) text.append(buffer, static_cast<std::size_t>(count));
    }
    if (heard.output.size() > 2 * kMostOutputBytes) heard.output.erase(0, kMostOutputBytes);
    if (options.on_op) options.on_op(shared.op_index);
    heard.hang = watchdog.look(shared.steps);
  }
  return heard;
}

/// The line of a dying program's output that best says why.
std::string last_words(std::string_view output) {
  std::string_view last;
  while (!output.empty()) {
    const std::string_view line = trim_space(take_line(output));
    for (const char* sign : {"SUMMARY:", "runtime error:", "what():", "Assertion"}) {
      if (line.find(sign) != std::string_view::npos) return ": " + printable(line.substr(0, 400));
    }
    if (!line.empty()) last = line;
  }
  return last.empty() ? "" : ": " + printable(last.substr(0, 400));
}

Violation death(const Heard& heard, int status, std::size_t op_index) {
  const auto because = [&](const char* cause, const std::string& what) {
    return Violation{Invariant::terminates, "the subject " + what, op_index, cause};
  };
  switch (heard.hang) {
    case Watchdog::Verdict::spins:
      return because("hang", "hung: it computes, and makes no progress");
    case Watchdog::Verdict::deadlocked:
      return because("hang", "hung: its only thread waits for ever");
    case Watchdog::Verdict::sleeps:
      return because(kAsleep, "hung: it sleeps, and makes no progress");
    case Watchdog::Verdict::none:
      break;
  }
  const std::string how =
      WIFSIGNALED(status) ? fmt::format("crashed ({})", strsignal(WTERMSIG(status)))
                          : fmt::format("ended the process with status {}", WEXITSTATUS(status));
  return because("crash", how + last_words(heard.output));
}

/// Whether a subject that is known to abort when memory runs out has done just that.
bool is_declared_abort(const Program& program, const Shared& shared) {
  if (!program.limits.abort_on_oom || shared.op_index >= program.ops.size()) return false;
  const Bytes capacity = program.capacity_bytes.value_or(MockConfig{}.capacity_bytes);
  return std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.bytes; }) {
          return op.bytes > capacity || shared.refused_step == shared.steps;
        }
        return false;
      },
      program.ops[shared.op_index]);
}

RunResult conclude(const Program& program, const Heard& heard, int status, const Shared& shared) {
  const char kind = status != 0 || heard.answer.empty() ? '\0' : heard.answer[0];
  const std::string text = heard.answer.substr(kind == '\0' ? 0 : 1);
  if (kind == kResult) return unpack(text);
  if (kind == kInputError) throw InputError(text + last_words(heard.output));

  RunResult result;
  result.stopped = true;
  const std::size_t at = shared.op_index;
  if (kind == kUnmodelled) {
    result.unmodelled = {at, text};
  } else if (kind == kTooManyCalls) {
    result.violations.push_back({Invariant::terminates, text, at, "calls"});
  } else if (heard.hang == Watchdog::Verdict::none && is_declared_abort(program, shared)) {
    result.ooms = 1;
    result.oom_ops = {at};
    result.first_oom = result.last_oom = {at, death(heard, status, at).message};
  } else {
    result.violations.push_back(death(heard, status, at));
  }
  return result;
}

}  // namespace

void end_child_at_unmodelled(const char* what) { answer_and_exit(kUnmodelled, what); }
void end_child_at_too_many_calls(const char* what) { answer_and_exit(kTooManyCalls, what); }

Executor in_child(Executor inner) {
  return [inner = std::move(inner)](const Program& program, const RunOptions& options) {
    const auto shared = map_shared();
    Pipe answer;
    Pipe output;
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child < 0) fail("fork");
    if (child == 0) run_child(inner, program, options, *shared, answer, output);
    answer.close_writing_end();
    output.close_writing_end();
    const Heard heard = listen(answer, output, *shared, child, options);
    if (heard.hang != Watchdog::Verdict::none) kill(child, SIGKILL);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }

    RunResult result = conclude(program, heard, status, *shared);
    result.calls.assign(shared->calls, shared->calls + shared->call_count);
    return result;
  };
}

}  // namespace vmmref
