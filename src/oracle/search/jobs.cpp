#include "oracle/search/jobs.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "oracle/isolate/packing.h"

namespace vmmref {
namespace {

struct Message {
  enum class Kind { run, end_of_round, bad_input, host_is_short };

  void pack(auto& packer) { packer.all(kind, program, run, text); }

  Kind kind = Kind::run;
  /// None or one.
  std::vector<Program> program{};
  RunResult run{};
  std::string text{};
};

/// Each job has one round in every `count`. Which one varies, since some kinds of round cost more,
/// and come at fixed intervals.
std::size_t job_of(std::uint64_t turn, std::size_t count) {
  return (turn + (turn / count * 0x9e3779b97f4a7c15 >> 40)) % count;
}

/// A job's end of its socket. It sends in batches, so that the reader seldom wakes.
class Sender {
 public:
  explicit Sender(int socket) : socket_(socket) {}

  /// False once nobody reads any more.
  bool send(Message message) {
    const std::size_t start = batch_.size();
    std::size_t size = 0;
    batch_.resize(start + sizeof size);
    pack(message, [&](const char* data, std::size_t count) { batch_.append(data, count); });
    size = batch_.size() - start - sizeof size;
    std::memcpy(&batch_[start], &size, sizeof size);
    const auto now = std::chrono::steady_clock::now();
    if (message.kind == Message::Kind::run && now < sent_at_ + std::chrono::milliseconds(20))
      return true;
    sent_at_ = now;
    return flush();
  }

  bool flush() {
    while (!batch_.empty()) {
      const ssize_t count = ::send(socket_, batch_.data(), batch_.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return false;
      batch_.erase(0, static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    }
    return true;
  }

  bool is_unwanted() const {
    pollfd end{socket_, POLLIN, 0};
    return poll(&end, 1, 0) > 0;
  }

 private:
  int socket_;
  std::string batch_;
  std::chrono::steady_clock::time_point sent_at_;
};

// NOLINTNEXTLINE(bugprone-exception-escape): to terminate is better than to run the parent's code.
[[noreturn]] void work(const Explorer& explorer, std::uint64_t first_round, std::size_t index,
                       std::size_t count, int socket) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Sender sender(socket);
  Explorer own = explorer;
  own.execute = [&](const Program& program, RunOptions options) {
    // It is asked while a run takes long, and what came before should not wait for that.
    options.give_up = [&] { return !sender.flush() || sender.is_unwanted(); };
    return explorer.execute(program, options);
  };
  const auto visit = [&](const Program& program, const RunResult& run) {
    Message message{.program = std::vector(run.violations.empty() ? 0 : 1, program)};
    static_cast<RunCounts&>(message.run) = run;
    message.run.violations = run.violations;
    message.run.excuses = run.excuses;
    message.run.lacks = run.lacks;
    message.run.unmodelled = run.unmodelled;
    return sender.send(std::move(message));
  };
  try {
    for (std::uint64_t turn = 0;; ++turn) {
      if (job_of(turn, count) != index) continue;
      own.run_round(first_round + turn, visit);
      if (!sender.send({Message::Kind::end_of_round}) || sender.is_unwanted()) break;
    }
  } catch (const std::bad_alloc&) {
    sender.send({Message::Kind::host_is_short});
  } catch (const std::exception& error) {
    sender.send({.kind = Message::Kind::bad_input, .text = error.what()});
  }
  _exit(0);
}

}  // namespace

Jobs::Jobs(const Explorer& explorer, std::size_t count, std::uint64_t first_round) {
  std::fflush(nullptr);
  for (std::size_t i = 0; i < count; ++i) {
    std::array<int, 2> ends{-1, -1};
    const bool joined = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0;
    const pid_t process = joined ? fork() : -1;
    if (process == 0) work(explorer, first_round, i, count, ends[1]);
    const int error = errno;
    close(ends[1]);
    if (process < 0) {
      close(ends[0]);
      stop();
      throw std::system_error(error, std::generic_category(), "cannot start a job");
    }
    jobs_.push_back({process, ends[0]});
  }
}

/// A job that is left to end by itself ends the subject's own processes too.
void Jobs::stop() {
  for (const Job& job : jobs_) shutdown(job.socket, SHUT_RDWR);
  for (const Job& job : jobs_) {
    while (waitpid(job.process, nullptr, 0) < 0 && errno == EINTR) {
    }
    close(job.socket);
  }
}

bool Jobs::receive(const Job& awaited) {
  // A socket alone would hold less than a round, and the other jobs would stand still.
  constexpr std::size_t kMostBytesAhead = 768 * KiB;
  std::vector<pollfd> ends;
  ends.reserve(jobs_.size());
  for (const Job& job : jobs_) {
    const bool has_room = &job == &awaited || job.received.size() - job.used < kMostBytesAhead;
    ends.push_back({has_room && !job.has_ended ? job.socket : -1, POLLIN, 0});
  }
  poll(ends.data(), ends.size(), 50);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (ends[i].revents == 0) continue;
    std::array<char, 64 * KiB> buffer;
    const ssize_t count = read(ends[i].fd, buffer.data(), buffer.size());
    jobs_[i].has_ended = count <= 0;
    if (count > 0) jobs_[i].received.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return ends[&awaited - jobs_.data()].revents != 0;
}

std::optional<std::string_view> Jobs::next_message(Job& job,
                                                   const std::function<bool()>& keep_waiting) {
  for (;;) {
    std::string_view rest = std::string_view(job.received).substr(job.used);
    std::size_t size = SIZE_MAX;
    if (rest.size() >= sizeof size) unpack(size, rest);
    if (rest.size() >= size) {
      job.used += sizeof size + size;
      return rest.substr(0, size);
    }
    job.received.erase(0, std::exchange(job.used, 0));
    if (job.has_ended) throw std::runtime_error("a job ended unexpectedly; try without --jobs");
    if (!receive(job) && !keep_waiting()) return std::nullopt;
  }
}

bool Jobs::read_round(const SweepVisitor& visit, const std::function<bool()>& keep_waiting) {
  Job& job = jobs_[job_of(turn_++, jobs_.size())];
  while (std::optional<std::string_view> bytes = next_message(job, keep_waiting)) {
    Message message;
    unpack(message, *bytes);
    if (message.kind == Message::Kind::end_of_round) return true;
    if (message.kind == Message::Kind::host_is_short) throw std::bad_alloc();
    if (message.kind == Message::Kind::bad_input) throw InputError(message.text);
    if (!visit(message.program.empty() ? Program{} : message.program[0], message.run)) break;
  }
  return false;
}

}  // namespace vmmref
