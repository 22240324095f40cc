// Which thread runs, and when time passes.
#include "oracle/threads/scheduler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "oracle/threads/python_lock.h"
#include "oracle/threads/rebinding.h"

namespace vmmref::threads {
namespace {

using namespace std::chrono_literals;
using Kind = Wait::Kind;

/// A thread that shows this many signs of life in one turn is polling, and gives way.
constexpr std::uint64_t kLongestTurn = 20'000;
/// A shorter wait may be a poll, which needs no signal.
constexpr Time kLongWait = 250ms;
constexpr Time kLongestWait = 30 * 24h;
/// So often time may pass before what is waited for is given up.
constexpr int kMostTimeOuts = 16'384;
/// It takes at least so long to notice a spin.
constexpr Time kLeastSpin = 1500us;
bool is_poll(Kind kind) {
  return kind == Kind::sleep || kind == Kind::spin || kind == Kind::descriptor;
}
bool is_polling(const Thread& thread) { return thread.wait && is_poll(thread.wait->kind); }

Time processor_time() { return std::clock() * 1us; }

}  // namespace

bool Scheduler::reaches_own_code() {
  static const bool reaches = [] {
    std::optional<Scheduler> scheduler;
    if (self == nullptr) scheduler.emplace(Observer{});
    Thread& thread = *self;
    thread.caller = nullptr;
    std::mutex mutex;
    in_subject([&] { const std::lock_guard lock(mutex); });
    return thread.caller != nullptr;
  }();
  return reaches;
}

bool Scheduler::is_python_free() const {
  return std::ranges::none_of(threads_, [](const auto& thread) { return thread->has_python; });
}

bool Scheduler::has_calls_under_way() const {
  return std::ranges::any_of(threads_, [](const auto& thread) {
    return !thread->is_own && !thread->has_ended && thread->is_in_call;
  });
}

bool Scheduler::can_run(const Thread& thread) const {
  return &thread != self && !thread.has_ended && !thread.is_lending &&
         (!thread.wait || thread.was_woken);
}

void Scheduler::run(Thread& thread) {
  const bool only_sleeps = is_polling(thread);
  if (only_sleeps) now_ = std::max(now_, thread.wait->deadline.value());
  if (only_sleeps || can_run(thread)) self->lend_turn(thread);
}

Thread* Scheduler::next_to_run(Thread* first) {
  if (first != nullptr && can_run(*first)) return first;
  for (std::size_t count = threads_.size(); count != 0; --count) {
    Thread& thread = *threads_[++last_chosen_ % threads_.size()];
    if (can_run(thread)) return &thread;
  }
  return nullptr;
}

Thread* Scheduler::next_to_time_out() const {
  Thread* next = nullptr;
  for (const auto& thread : threads_) {
    if (thread->is_lending || !thread->wait || !thread->wait->deadline) continue;
    if (next == nullptr || std::pair(thread->wait->deadline, thread->wait->stamp) <
                               std::pair(next->wait->deadline, next->wait->stamp))
      next = thread.get();
  }
  return next;
}

/// False on a deadlock. This thread's own wait may time out, which ends it too.
bool Scheduler::direct(const std::function<bool()>& is_done, Thread* first) {
  while (!is_done()) {
    if (Thread* next = next_to_run(first)) {
      self->lend_turn(*next);
      if (++turns_ > 16 * kMostTimeOuts) return false;
      continue;
    }
    Thread* next = next_to_time_out();
    if (time_outs_ > kMostTimeOuts || spun_ > spinning_patience ||
        (next == nullptr && !has_strangers()))
      return false;
    if (next == nullptr) {
      usleep(200);
      ++time_outs_;
      for (const auto& thread : threads_)
        thread->was_woken |= thread->wait && thread->wait->kind != Kind::idle;
      continue;
    }
    const Wait& wait = next->wait.value();
    if (wait.kind == Kind::signal && *wait.deadline - wait.since > kLongWait)
      next->overslept_at = stamp(), next->must_show_stack = true;
    // Any sleep may last longer than asked, and a loop of short ones then soon reaches its end.
    const int excess = std::clamp(++time_outs_ - 16, 0, 32);
    // What comes through a descriptor may take real time.
    if (wait.kind == Kind::descriptor) usleep(100);
    const bool spins = wait.kind == Kind::spin;
    now_ = std::max(now_, *wait.deadline) + (excess == 0 ? 0us : 1us * (std::int64_t{1} << excess));
    const Time before = spins ? processor_time() : Time{};
    if (next != self) self->lend_turn(*next);
    if (spins) spun_ += std::max(kLeastSpin, processor_time() - before);
    if (next == self) return true;
  }
  return true;
}

Deadlock Scheduler::show_deadlock() {
  bool has_spinner = false;
  std::vector<std::string> parts;
  for (const auto& thread : threads_) {
    if (thread->has_ended || !thread->wait || thread->wait->kind == Kind::idle) continue;
    const Wait& wait = *thread->wait;
    const auto holder =
        std::ranges::find_if(threads_, [&](auto& t) { return t->id == wait.holder; });
    parts.push_back(is_polling(*thread)
                        ? thread->name() + (wait.kind == Kind::spin ? " spins" : " polls")
                        : fmt::format("{} waits for {}{}", thread->name(), wait.what,
                                      wait.holder == 0 ? ""
                                      : holder == threads_.end()
                                          ? " that a thread held as it ended"
                                          : " that " + (*holder)->name() + " holds"));
    has_spinner |= wait.kind == Kind::spin;
    thread->is_deadlocked = true;
    thread.get() == self ? observer_.on_stuck(*self) : self->lend_turn(*thread);
  }
  return {fmt::format("deadlock: {}", fmt::join(parts, "; ")), has_spinner};
}

void Scheduler::run_until(const std::function<bool()>& is_done, Thread* first) {
  expect_progress();
  if (!direct(is_done, first)) throw show_deadlock();
}

void Scheduler::run_own_threads() {
  if (own_count_ == 0) return;
  const bool is_time_free = std::ranges::none_of(threads_, [](const auto& thread) {
    return !thread->is_own && thread->wait && thread->wait->deadline;
  });
  // One may start or wake another, and two may do that for ever.
  for (int lap = 0, turns = 1; lap < 16 && std::exchange(turns, 0) != 0; ++lap) {
    // NOLINTNEXTLINE(modernize-loop-convert): it grows.
    for (std::size_t i = 0; i < threads_.size(); ++i) {
      Thread& thread = *threads_[i];
      if (!thread.is_own) continue;
      const bool is_due = lap == 0 && is_time_free && thread.wait && thread.wait->deadline;
      if (!is_due && !can_run(thread)) continue;
      if (!can_run(thread)) now_ = std::max(now_, *thread.wait->deadline);
      self->lend_turn(thread);
      ++turns;
    }
  }
}

void Scheduler::stop() {
  self->has_python = python::is_held();
  observer_.around_switch([this] {
    for (self->give_turn_back(); self->is_deadlocked; self->give_turn_back())
      observer_.on_stuck(*self);
  });
  self->has_python = false;
}

void Scheduler::point() {
  tick();
  if (self->points_to_pause == 0 || !self->is_in_call || --self->points_to_pause != 0) return;
  const Ours ours;
  stop();
}

void Scheduler::tick() {
  self->set_inside(true);
  if (self->progress - self->progress_at_turn > kLongestTurn)
    wait({.kind = Kind::sleep, .deadline = now_ + 1us});
}

bool Scheduler::wait(Wait wait) {
  Thread& thread = *self;
  thread.set_inside(false);
  wait.stamp = stamp();
  wait.since = now_;
  if (wait.kind == Kind::spin) wait.deadline = now_ + 1us;
  // A deadline such as time_point::max() stands for none, and the clock must not go there.
  if (wait.deadline > now_ + kLongestWait)
    wait.deadline = is_poll(wait.kind) ? std::optional(now_ + 1h) : std::nullopt;
  thread.wait = wait;
  thread.was_woken = false;
  // While a monitor is asking, no other of the program's operations may begin.
  if (thread.lender != nullptr && thread.is_in_call) {
    stop();
  } else if (!direct([&] { return thread.was_woken; }, nullptr)) {
    deadlock_ = show_deadlock();
    std::longjmp(*thread.escape, 1);  // NOLINT(cert-err52-cpp): the subject's frames cannot unwind.
  }
  if (std::exchange(thread.must_show_stack, false)) observer_.on_stuck(thread);
  thread.wait.reset();
  thread.progress_at_turn = thread.progress;
  thread.set_inside(true);
  return thread.was_woken;
}

void Scheduler::wake(const void* object, int most) {
  for (; most > 0; --most) {
    Thread* oldest = nullptr;
    for (const auto& thread : threads_) {
      if (!thread->wait || thread->was_woken || thread->wait->object != object) continue;
      if (oldest == nullptr || thread->wait->stamp < oldest->wait->stamp) oldest = thread.get();
    }
    if (oldest == nullptr) return;
    oldest->was_woken = true;
  }
}

timespec Scheduler::read_clock(bool is_wall) {
  const Time time = (is_wall ? wall_start_ : steady_start_) + (now_ += 1us);
  return {time / 1s, (time % 1s).count()};
}

Time Scheduler::time_of(const timespec& deadline) const {
  // A century is as good as for ever, and does not overflow.
  const Time time =
      std::clamp<time_t>(deadline.tv_sec, 0, time_t{1} << 32) * 1s + deadline.tv_nsec * 1ns;
  return time - (time > wall_start_ / 2 ? wall_start_ : steady_start_);
}

void run_inside(void (*action)(const void*), const void* closure) {
  Thread& thread = *self;
  if (thread.is_in_call) rebind();
  if (thread.lender == nullptr || !thread.is_in_call) thread.scheduler->expect_progress();
  struct Visit {
    Thread& thread;
    std::jmp_buf* outer = thread.escape;
    bool was_inside = thread.is_inside;
    ~Visit() {
      thread.escape = outer;
      thread.set_inside(was_inside);
    }
  } const visit{thread};
  std::jmp_buf escape;
  // NOLINTNEXTLINE(cert-err52-cpp)
  if (setjmp(escape) != 0) throw Deadlock(thread.scheduler->deadlock_);
  thread.escape = &escape;
  thread.progress_at_turn = thread.progress;
  thread.set_inside(true);
  action(closure);
}

void at_driver(bool enters) {
  Thread* const thread = self;
  if (thread == nullptr) return;
  if (enters && watched() != nullptr) {
    if (!python::is_held()) thread->scheduler->point();
    thread->set_inside(false);
    thread->driver_depth = 1;
  } else if (thread->driver_depth != 0) {
    thread->driver_depth += enters ? 1 : -1;
    if (thread->driver_depth == 0) thread->set_inside(true);
  }
}

}  // namespace vmmref::threads
