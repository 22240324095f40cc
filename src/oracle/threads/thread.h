// A thread that runs only when it is given the turn.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <csetjmp>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace vmmref::threads {

class Scheduler;

/// Virtual, since the scheduler's start.
using Time = std::chrono::nanoseconds;

struct Wait {
  /// A `signal` is a condition, a semaphore or a futex. A thread that is `idle` has no operation.
  /// The last three are polls.
  enum class Kind { idle, lock, signal, end, sleep, spin, descriptor };
  Kind kind = Kind::idle;
  /// As in "a mutex".
  const char* what = "";
  /// What wakes it.
  const void* object = nullptr;
  std::optional<Time> deadline{};
  /// The kernel's number of the thread that has the lock, if that is known.
  pid_t holder = 0;
  std::uint64_t stamp = 0;
  Time since{};
};

struct Thread {
  /// As in "thread 1" or "own thread 1".
  std::string name() const;

  /// Passes the turn to `next`, and returns when that gives it back.
  void lend_turn(Thread& next);
  /// Returns the turn to the thread that lent it, and waits for the next one.
  void give_turn_back();
  void await_turn();
  void end();

  /// Enters or leaves the subject's code.
  void set_inside(bool inside);

  Scheduler* scheduler = nullptr;
  /// The program's number for it, or else a count of those that the subject has started.
  int number = 0;
  bool is_own = false;
  /// The thread that made the scheduler. Null in that one.
  std::shared_ptr<Thread> main{};
  pthread_t handle{};
  /// Null for one of the subject's.
  void* stack = nullptr;
  std::atomic<pid_t> id = 0;
  std::atomic<bool> has_ended = false;

  std::atomic<std::uint32_t> has_turn = 0;
  Thread* lender = nullptr;
  bool is_lending = false;

  std::atomic<bool> is_inside = false;
  /// Whether it makes one of the program's calls. If not, a monitor is asking the subject
  /// something, which is not paused, and in which no race is looked for.
  bool is_in_call = false;
  /// What ThreadSanitizer has been told.
  bool is_ignored = false;
  /// How deep it is in the driver, if it came there from the subject.
  int driver_depth = 0;
  /// The code that called the present hook.
  const void* caller = nullptr;
  /// Where to go from a deadlock.
  std::jmp_buf* escape = nullptr;

  /// It stops at the point that brings this to 0.
  std::uint32_t points_to_pause = 0;
  /// Counts each sign of life, and has this value as its turn begins.
  std::atomic<std::uint64_t> progress = 0;
  std::uint64_t progress_at_turn = 0;

  std::optional<Wait> wait{};
  bool was_woken = false;
  /// The stamp at which it last slept through a long wait for a signal, or 0.
  std::uint64_t overslept_at = 0;
  bool must_show_stack = false;
  /// Its further turns are only to show its stack.
  bool is_deadlocked = false;
  bool has_python = false;
};

/// Null in a thread that no scheduler knows.
inline constinit thread_local Thread* self = nullptr;

/// This thread, if it is in the subject's code.
inline Thread* watched() {
  return self != nullptr && self->is_inside.load(std::memory_order_relaxed) ? self : nullptr;
}

/// While it lives, this thread runs our code: it keeps the turn, and its locks are real ones.
class Ours {
 public:
  Ours() : thread_(watched()) {
    if (thread_ != nullptr) thread_->set_inside(false);
  }
  Ours(const Ours&) = delete;
  Ours& operator=(const Ours&) = delete;
  ~Ours() {
    if (thread_ != nullptr) thread_->set_inside(true);
  }

 private:
  Thread* thread_;
};

/// From now on, a thread that has the turn and spins, or blocks where no hook sees it, gives way.
void watch_for_spinning();

}  // namespace vmmref::threads
