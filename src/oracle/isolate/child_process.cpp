// The parent's side: it listens to the child, and makes a result of however that ends.
#include "oracle/isolate/child_process.h"

#include <execinfo.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/crc.hpp>
#include <cstring>
#include <sstream>
#include <system_error>

#include "oracle/isolate/journal.h"
#include "oracle/isolate/watchdog.h"
#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

void must(bool worked, const char* what) {
  if (!worked) throw std::system_error(errno, std::generic_category(), what);
}

/// How the child ended, seen from outside.
struct Heard {
  std::string output;
  std::optional<Watchdog::Verdict> verdict;
  bool abandoned = false;
  int status = 0;
};

Heard listen(int output, const Journal& journal, pid_t child, const Program& program,
             const RunOptions& options) {
  constexpr std::size_t kMostOutputBytes = 64 * KiB;
  Heard heard;
  pollfd pipe{output, POLLIN, 0};
  // Our own books grow with the program and the device.
  const Bytes books = program.ops.size() * KiB + program.capacity_bytes.value_or(0) / 1024;
  Watchdog watchdog(child, options.patience, books);
  for (bool ended = false; !heard.verdict && !heard.abandoned;) {
    const int timeout_ms = ended ? 0 : pipe.fd < 0 ? 1 : Watchdog::kIntervalMs;
    std::array<char, 64 * KiB> buffer;
    const ssize_t count =
        poll(&pipe, 1, timeout_ms) > 0 ? read(output, &buffer, sizeof buffer) : -1;
    if (count == 0) pipe.fd = -1;
    if (heard.output.size() > kMostOutputBytes) heard.output.erase(0, kMostOutputBytes / 2);
    if (count > 0) heard.output.append(buffer.data(), static_cast<std::size_t>(count));
    if (ended || journal.ending == Journal::Ending::finished) break;
    // It is not reaped yet, so that the number of its process group stays its own.
    siginfo_t info{};
    ended = waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
    if (ended) continue;
    if (options.on_op) options.on_op(journal.op_index);
    heard.verdict = watchdog.look(journal.steps);
    heard.abandoned = options.give_up && options.give_up();
  }
  kill(child, SIGKILL);
  kill(-child, SIGKILL);
  while (waitpid(child, &heard.status, 0) < 0 && errno == EINTR) {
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

/// Leaves out paths and numbers, which change from one build or run to the next.
std::string digest(const std::string& text) {
  boost::crc_16_type crc;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (word.find_first_of("/0123456789") == word.npos) crc.process_bytes(word.data(), word.size());
  }
  return fmt::format("{:04x}", crc.checksum());
}

/// Of the words such as "pool.cpp:10", which tell apart the callers of a helper that aborts.
std::uint64_t digest_of_places(const std::string& text) {
  boost::crc_32_type crc;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (fnmatch("*.[a-z]*:[0-9]*", word.c_str(), 0) == 0)
      crc.process_bytes(word.data(), word.size());
  }
  return crc.checksum();
}

Violation death(const Heard& heard, const Journal& journal) {
  Violation violation{Invariant::terminates, "the subject ", journal.op_index, "crash"};
  violation.signature = fmt::format("in-{}", Step::kKindNames.at(static_cast<int>(journal.kind)));
  if (heard.verdict) {
    violation.cause = heard.verdict->cause;
    violation.message += heard.verdict->text;
    return violation;
  }
  const int signal = WIFSIGNALED(heard.status) ? WTERMSIG(heard.status) : journal.signal;
  const std::string words = last_words(heard.output);
  violation.message += signal != 0 ? fmt::format("crashed ({}){}", strsignal(signal), words)
                                   : fmt::format("ended the process with status {}{}",
                                                 WEXITSTATUS(heard.status), words);
  // Near null, an address is the offset of a field.
  const bool near_null = journal.fault_address < 4 * KiB;
  violation.signature += signal == 0         ? "-exit-" + digest(words)
                         : signal == SIGABRT ? "-abort-" + digest(words)
                         : signal != SIGSEGV ? fmt::format("-signal-{}", signal)
                         : near_null         ? fmt::format("-null-{:x}", journal.fault_address)
                                             : "-wild";
  if (journal.fault_address == Journal::kNoAddress)
    violation.message += "; it followed a pointer that is no address, as one in freed memory is";
  const bool said_why = signal == 0 || signal == SIGABRT;
  violation.site = journal.site ^ (said_why ? digest_of_places(words) << 32 : 0);
  return violation;
}

RunResult conclude(const Program& program, const Heard& heard, const Journal& journal,
                   const RunOptions& options) {
  RunResult result;
  result.stopped = true;
  result.operations = journal.steps;
  std::vector<LoggedCall> calls;
  Violation violation = death(heard, journal);
  violation.inquiry = options.inquiry;
  std::string text;
  for (Journal::Entry& entry : journal.read()) {
    if (const auto* call = std::get_if<LoggedCall>(&entry)) calls.push_back(*call);
    if (const auto* added = std::get_if<Added>(&entry)) violation.added.push_back(*added);
    if (auto* whole = std::get_if<RunResult>(&entry)) result = std::move(*whole);
    if (const auto* said = std::get_if<std::string>(&entry)) text = *said;
  }
  result.calls = std::move(calls);
  using enum Journal::Ending;
  const Journal::Ending ending = journal.ending;
  result.abandoned = ending == none && heard.abandoned && !heard.verdict;
  if (ending == unmodelled) result.unmodelled = {violation.op_index, text};
  if (ending == finished || ending == unmodelled || result.abandoned) return result;
  if (ending == bad_input) throw InputError(text + last_words(heard.output));
  // Nobody but the kernel, when it is out of memory, has a reason to kill the child.
  const bool killed = ending == none && !heard.verdict && heard.status == SIGKILL;
  if (ending == host_is_short || killed) throw std::bad_alloc();
  if (ending == too_many_calls) {
    violation = {Invariant::terminates, text,           violation.op_index, "calls",
                 violation.added,       options.inquiry};
  }

  // A subject may have said that it gives up. A sanitizer's report or a bad access is not that.
  const bool gave_up = ending == none && !heard.verdict &&
                       (WIFEXITED(heard.status) || WTERMSIG(heard.status) == SIGABRT) &&
                       heard.output.find("Sanitizer") == std::string::npos &&
                       heard.output.find("runtime error:") == std::string::npos;
  const Limits& limits = program.limits;
  if (!gave_up ||
      !(limits.abort_on_error ? journal.met_error : limits.abort_on_oom && journal.met_oom)) {
    result.violations.push_back(violation);
  } else if (journal.met_oom && violation.added_op() == nullptr) {
    result.ooms = 1;
    result.oom_ops = {violation.op_index};
    result.first_oom = result.last_oom = {violation.op_index, violation.message};
  } else if (violation.added_op() == nullptr) {
    result.errors = 1;
    result.first_error = {violation.op_index, violation.message};
  }
  return result;
}

}  // namespace

Executor in_child(Executor inner) {
  // Its first call loads a library, which a child that has crashed could not do.
  void* frame = nullptr;
  backtrace(&frame, 1);
  return [inner = std::move(inner)](const Program& program, const RunOptions& options) {
    void* memory = mmap(nullptr, sizeof(Journal), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    const std::shared_ptr<Journal> journal(static_cast<Journal*>(memory),
                                           [](Journal* own) { munmap(own, sizeof(Journal)); });
    std::array<int, 2> ends{};
    must(pipe2(ends.data(), O_CLOEXEC) == 0, "pipe");
    const std::shared_ptr<int> reading(ends.data(), [](const int* end) { close(*end); });
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) run_child(inner, program, options, *journal, ends[1]);
    close(ends[1]);
    must(child > 0, "fork");
    return conclude(program, listen(*reading, *journal, child, program, options), *journal,
                    options);
  };
}

}  // namespace vmmref
