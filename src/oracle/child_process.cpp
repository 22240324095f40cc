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
#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostLoggedCalls = 1 << 20;
constexpr std::size_t kMostOutputBytes = 1 << 16;
constexpr char kResult = 'R';
constexpr char kInputError = 'E';

/// What the parent needs even if the child dies. Only the pages that are written take memory.
struct Shared {
  std::atomic<std::size_t> op_index;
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

[[noreturn]] void run_child(const Executor& inner, const Program& program, RunOptions options,
                            Shared& shared, const Pipe& answer, const Pipe& output) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // Ctrl-C is for the parent, and must not look like a crash.
  std::signal(SIGINT, SIG_IGN);
  dup2(output.writing_end(), STDOUT_FILENO);
  dup2(output.writing_end(), STDERR_FILENO);
  options.on_op = [&](std::size_t index) { shared.op_index = index; };
  if (std::exchange(options.log_calls, false)) {
    options.on_call = [&](const LoggedCall& call) {
      if (shared.call_count < kMostLoggedCalls) shared.calls[shared.call_count++] = call;
    };
  }
  std::string message;
  try {
    message = kResult + pack(inner(program, options));
  } catch (const InputError& error) {
    message = kInputError + std::string(error.what());
  }
  for (std::string_view rest = message; !rest.empty();) {
    const ssize_t written = write(answer.writing_end(), rest.data(), rest.size());
    if (written < 0) _exit(1);
    rest.remove_prefix(static_cast<std::size_t>(written));
  }
  _exit(0);
}

struct Heard {
  std::string answer;
  std::string output;
  bool hung = false;
};

/// Reads both pipes until the child closes them, or stays at one operation for too long.
Heard listen(const Pipe& answer, const Pipe& output, const Shared& shared,
             std::chrono::milliseconds patience, const RunOptions& options) {
  using Steady = std::chrono::steady_clock;
  Heard heard;
  pollfd pipes[] = {{answer.reading_end(), POLLIN, 0}, {output.reading_end(), POLLIN, 0}};
  std::size_t op_index = 0;
  Steady::time_point since = Steady::now();
  while ((pipes[0].fd >= 0 || pipes[1].fd >= 0) && !heard.hung) {
    if (poll(pipes, 2, 100) < 0) continue;
    for (pollfd& each : pipes) {
      if (each.revents == 0) continue;
      char buffer[1 << 14];
      const ssize_t count = read(each.fd, buffer, sizeof buffer);
      if (count <= 0) each.fd = -1;
      std::string& text = &each == pipes ? heard.answer : heard.output;
      if (count > 0) text.append(buffer, static_cast<std::size_t>(count));
    }
    if (heard.output.size() > 2 * kMostOutputBytes) heard.output.erase(0, kMostOutputBytes);
    if (std::exchange(op_index, shared.op_index) != op_index) {
      since = Steady::now();
      if (options.on_op) options.on_op(op_index);
    }
    heard.hung = Steady::now() - since > patience;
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

std::string describe_death(const Heard& heard, int status, std::chrono::milliseconds patience) {
  if (heard.hung) return fmt::format("the subject hung: no answer in {} ms", patience.count());
  const std::string how =
      WIFSIGNALED(status) ? fmt::format("crashed ({})", strsignal(WTERMSIG(status)))
                          : fmt::format("ended the process with status {}", WEXITSTATUS(status));
  return "the subject " + how + last_words(heard.output);
}

}  // namespace

Executor in_child(Executor inner, std::chrono::milliseconds patience) {
  return [inner = std::move(inner), patience](const Program& program, const RunOptions& options) {
    const auto shared = map_shared();
    Pipe answer;
    Pipe output;
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child < 0) fail("fork");
    if (child == 0) run_child(inner, program, options, *shared, answer, output);
    answer.close_writing_end();
    output.close_writing_end();
    const Heard heard = listen(answer, output, *shared, patience, options);
    if (heard.hung) kill(child, SIGKILL);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }

    RunResult result;
    if (status != 0 || heard.answer.empty()) {
      result.violations.push_back(
          {Invariant::terminates, describe_death(heard, status, patience), shared->op_index});
    } else if (heard.answer[0] == kInputError) {
      throw InputError(heard.answer.substr(1));
    } else {
      result = unpack(std::string_view(heard.answer).substr(1));
    }
    result.calls.assign(shared->calls, shared->calls + shared->call_count);
    return result;
  };
}

}  // namespace vmmref
