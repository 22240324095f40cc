// Runs real threads one at a time, in virtual time. The subject's calls to locks, waits, sleeps and
// clocks come here through hooks.cpp.
#pragma once

#include <ctime>
#include <vector>

#include "oracle/threads/thread.h"

namespace vmmref::threads {

/// No thread can go on. It is no std::exception, so that it does not pass for the subject's.
struct Deadlock {
  std::string text;
  /// Then it may only be computing for long.
  bool has_spinner = false;
};

/// All of its functions are for the thread that has the turn.
class Scheduler {
 public:
  struct Observer {
    /// Runs `wait`, during which other threads run.
    std::function<void(const std::function<void()>& wait)> around_switch;
    /// On a thread that is part of a deadlock, or that has slept through a long wait.
    std::function<void(const Thread&)> on_stuck;
  };

  /// The calling thread is number 0. The threads that have not ended with this never run again.
  explicit Scheduler(Observer observer);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// Whether the hooks get this executable's own calls. Not if a sanitizer is linked into it.
  static bool reaches_own_code();

  Time now() const { return now_; }
  /// Each is greater than the last, and than 0.
  std::uint64_t stamp() { return ++last_stamp_; }
  /// Whether no thread has stopped while it held Python's lock.
  bool is_python_free() const;
  bool has_calls_under_way() const;

  // For the application.

  /// For how long threads may spin, in the processor's time, while it waits.
  Time spinning_patience = std::chrono::seconds(1);

  /// A new thread, which is idle. Each time that it is woken and run, it calls `work`. It ends if
  /// that gives false, and `join` must follow.
  Thread& start(int number, std::function<bool()> work);
  void join(Thread& thread);
  /// Gives it a turn if it can go on, or only sleeps.
  void run(Thread& thread);
  /// Gives turns, to `first` whenever that can go on, until `is_done`. Time passes only when no
  /// thread can. Throws Deadlock.
  void run_until(const std::function<bool()>& is_done, Thread* first = nullptr);
  /// The subject's own threads run until they wait. Unless one of the program's waits for a time,
  /// each of theirs that does is woken once.
  void run_own_threads();

  // For the hooks.

  /// Where a switch can happen; and where a loop only shows that it is alive.
  void point();
  void tick();
  /// False at the deadline. It may return early, so look again.
  bool wait(Wait wait);
  void wake(const void* object, int most = INT32_MAX);
  /// Reading the clock takes a microsecond, so that a loop on it ends.
  timespec read_clock(bool is_wall);
  /// Of a deadline by either clock.
  Time time_of(const timespec& deadline) const;
  int start_own(pthread_t* handle, const pthread_attr_t* attributes, void* (*body)(void*),
                void* argument);
  /// Null unless it is one of ours.
  Thread* find(pthread_t handle) const;
  /// The controls of pthread_once whose routines have not returned.
  std::vector<const void*> running_once;

 private:
  int spawn(const std::shared_ptr<Thread>& thread, const pthread_attr_t* attributes,
            std::function<void*()> body);
  void stay_on_this_processor();
  void stop();
  void expect_progress() { turns_ = time_outs_ = 0, spun_ = {}; }
  bool can_run(const Thread& thread) const;
  Thread* next_to_run(Thread* first);
  Thread* next_to_time_out() const;
  bool direct(const std::function<bool()>& is_done, Thread* first);
  bool has_strangers() const;
  Deadlock show_deadlock();

  Observer observer_;
  /// The main one first.
  std::vector<std::shared_ptr<Thread>> threads_;
  std::size_t last_chosen_ = 0;
  int own_count_ = 0;
  std::uint64_t last_stamp_ = 0;
  /// Since the application began its present wait.
  int turns_ = 0;
  int time_outs_ = 0;
  Time spun_{};
  Time now_{};
  Time steady_start_;
  Time wall_start_;
  long threads_at_start_;
  std::optional<cpu_set_t> processors_;
  Deadlock deadlock_;

  friend void run_inside(void (*action)(const void*), const void* closure);
};

void run_inside(void (*action)(const void*), const void* closure);

/// Runs the subject's code. If that deadlocks it is left as it stands, and this throws Deadlock.
template <class Action>
void in_subject(const Action& action) {
  if (self == nullptr) return action();
  run_inside([](const void* closure) { (*static_cast<const Action*>(closure))(); }, &action);
}

/// Comes before and after each call to the driver, outside its locks. They may nest.
void at_driver(bool enters);

}  // namespace vmmref::threads
