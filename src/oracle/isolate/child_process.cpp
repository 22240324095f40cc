// The parent's side: it starts a child, gives it orders and listens to it.
#include "oracle/isolate/child_process.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#include "oracle/isolate/ending.h"
#include "program/operations.h"

namespace vmmref {
namespace {

/// A child that has not lasted for two runs this many times in a row is not worth preparing.
constexpr int kMostShortLives = 8;

class Child {
 public:
  /// It starts on the program at once.
  Child(const Executor& inner, const Preparation& prepare, const Program& program,
        const RunOptions& options) {
    void* memory = mmap(nullptr, sizeof(Journal), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    journal_.reset(static_cast<Journal*>(memory));
    sem_init(&journal_->has_order, 1, 0);
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("pipe");
    std::fflush(nullptr);
    process_ = fork();
    if (process_ == 0) run_child(inner, prepare, program, options, *journal_, ends[1]);
    output_ = ends[0];
    close(ends[1]);
    if (process_ < 0) close(output_), fail("fork");
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (is_waiting()) end();
    close(output_);
  }

  /// False in a fork of the process that started it, which must leave it alone.
  bool is_waiting() const { return process_ != 0 && parent_ == getpid(); }
  const Journal& journal() const { return *journal_; }

  void order(const Program& program, const RunOptions& options) {
    std::construct_at(static_cast<Progress*>(journal_.get()));
    if (!journal_->write(Order{program, options})) throw std::bad_alloc();
    sem_post(&journal_->has_order);
  }

  Heard listen(const Program& program, const RunOptions& options) {
    constexpr std::size_t kMostOutputBytes = 64 * KiB;
    const auto is_finished = [&] { return journal_->ending == Journal::Ending::finished; };
    Heard heard;
    pollfd pipe{output_, POLLIN, 0};
    // Our own books grow with the program and the device.
    const Bytes books = program.ops.size() * KiB + program.capacity_bytes.value_or(0) / 1024;
    Watchdog watchdog(process_, options.patience, books);
    for (bool ended = false; !heard.verdict && !heard.abandoned;) {
      const int timeout_ms = ended ? 0 : pipe.fd < 0 ? 1 : Watchdog::kIntervalMs;
      std::array<char, 64 * KiB> buffer;
      const ssize_t count =
          poll(&pipe, 1, timeout_ms) > 0 ? read(output_, &buffer, sizeof buffer) : -1;
      if (count == 0) pipe.fd = -1;
      if (heard.output.size() > kMostOutputBytes) heard.output.erase(0, kMostOutputBytes / 2);
      if (count > 0) heard.output.append(buffer.data(), static_cast<std::size_t>(count));
      if (count > 0 && options.show_output) std::fwrite(buffer.data(), 1, count, stderr);
      if (ended || is_finished()) break;
      // It is not reaped yet, so that the number of its process group stays its own.
      siginfo_t info{};
      ended = waitid(P_PID, process_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
      if (ended) continue;
      if (options.on_op) options.on_op(journal_->op_index);
      heard.verdict = watchdog.look(journal_->steps);
      heard.abandoned = options.give_up && options.give_up();
    }
    if (heard.verdict && options.trace) take_samples();
    if (!is_finished() || !journal_->stays) heard.status = end();
    return heard;
  }

 private:
  [[noreturn]] static void fail(const char* what) {
    throw std::system_error(errno, std::generic_category(), what);
  }

  void take_samples() const {
    for (int i = 0; i < 500 && journal_->last_stack_count < journal_->last_stacks.size(); ++i) {
      syscall(SYS_tgkill, process_, process_, kSampleSignal);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  int end() {
    kill(process_, SIGKILL);
    kill(-process_, SIGKILL);
    int status = 0;
    while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
    }
    process_ = 0;
    return status;
  }

  struct Unmap {
    void operator()(Journal* journal) const { munmap(journal, sizeof(Journal)); }
  };
  std::unique_ptr<Journal, Unmap> journal_;
  pid_t parent_ = getpid();
  pid_t process_ = 0;
  int output_ = -1;
};

struct Isolation {
  RunResult run(const Program& program, const RunOptions& options) {
    if (options.reuse_process && prepare && short_lives < kMostShortLives) {
      const bool is_new = !kept || !kept->is_waiting();
      is_new ? (void)kept.emplace(inner, prepare, program, options) : kept->order(program, options);
      const Heard heard = kept->listen(program, options);
      const Journal& journal = kept->journal();
      // A violation leaves threads behind, which says nothing of the next run.
      if (journal.ending == Journal::Ending::finished && (journal.stays || !has_threads(program)))
        short_lives = is_new && !journal.stays ? short_lives + 1 : 0;
      if (journal.is_resettable || heard.abandoned) {
        RunResult result = conclude(program, heard, journal, options);
        result.followed_reset = !is_new;
        return result;
      }
      prepare = {};
    }
    Child child(inner, {}, program, options);
    return conclude(program, child.listen(program, options), child.journal(), options);
  }

  Executor inner;
  Preparation prepare;
  std::optional<Child> kept{};
  int short_lives = 0;
};

}  // namespace

Executor in_child(Executor inner, Preparation prepare) {
  // Long logs would leave holes in our heap, which each later child has to copy at every reset.
  if (prepare) mallopt(M_MMAP_THRESHOLD, 128 << 10);
  const auto isolation = std::make_shared<Isolation>();
  isolation->inner = std::move(inner);
  isolation->prepare = std::move(prepare);
  return [isolation](const Program& program, const RunOptions& options) {
    return isolation->run(program, options);
  };
}

}  // namespace vmmref
