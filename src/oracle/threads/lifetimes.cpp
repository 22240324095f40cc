// How the scheduler and its threads begin and end.
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "oracle/threads/race_detector.h"
#include "oracle/threads/rebinding.h"
#include "oracle/threads/scheduler.h"

namespace vmmref::threads {
namespace {

/// Ours, because the C library would keep its own, and the process could then not be reset.
constexpr std::size_t kStackBytes = 8 << 20;

long count_threads() {
  struct stat folder {};
  stat("/proc/self/task", &folder);
  return static_cast<long>(folder.st_nlink);
}

/// A thread ends after the subject's thread-local objects, whose destructors have run by the
/// second time that those of keys do.
void end_with_thread(std::shared_ptr<Thread> thread) {
  struct Farewell {
    std::shared_ptr<Thread> thread;
    bool is_due = false;
  };
  static pthread_key_t key;
  static const int made = pthread_key_create(&key, [](void* value) {
    auto* farewell = static_cast<Farewell*>(value);
    if (!std::exchange(farewell->is_due, true)) return (void)pthread_setspecific(key, farewell);
    self->set_inside(false);
    self->scheduler->wake(self);
    // The scheduler has it until it has been joined.
    delete farewell;
    self->end();
  });
  if (made == 0) pthread_setspecific(key, new Farewell{std::move(thread)});
}

}  // namespace

Scheduler::Scheduler(Observer observer)
    : observer_(std::move(observer)),
      steady_start_(std::chrono::steady_clock::now().time_since_epoch()),
      wall_start_(std::chrono::system_clock::now().time_since_epoch()),
      threads_at_start_(count_threads()) {
  rebind();
  self = threads_.emplace_back(std::make_shared<Thread>()).get();
  self->scheduler = this;
  self->id = static_cast<pid_t>(syscall(SYS_gettid));
  self->set_inside(false);
}

Scheduler::~Scheduler() {
  threads_[0]->end();
  if (processors_) sched_setaffinity(0, sizeof *processors_, &*processors_);
}

/// The turn passes twice as fast on one processor. New threads inherit it.
void Scheduler::stay_on_this_processor() {
  if (processors_ || sched_getaffinity(0, sizeof *processors_, &processors_.emplace()) != 0) return;
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

int Scheduler::spawn(const std::shared_ptr<Thread>& thread, const pthread_attr_t* attributes,
                     std::function<void*()> body) {
  thread->scheduler = this;
  thread->main = threads_[0];
  using Start = std::pair<std::shared_ptr<Thread>, std::function<void*()>>;
  auto start = std::make_unique<Start>(thread, std::move(body));
  const auto begin = [](void* given) {
    Thread& own = *static_cast<Start*>(given)->first;
    race_detector::ignore(own.is_ignored, true);
    own.await_turn();
    const std::unique_ptr<Start> taken(static_cast<Start*>(given));
    self = &own;
    own.id = static_cast<pid_t>(syscall(SYS_gettid));
    end_with_thread(taken->first);
    return taken->second();
  };
  const int error = race_detector::seen(self->is_ignored, [&, given = start.get()] {
    return pthread_create(&thread->handle, attributes, begin, given);
  });
  if (error != 0) return error;
  std::ignore = start.release();
  threads_.push_back(thread);
  return 0;
}

Thread& Scheduler::start(int number, std::function<bool()> work) {
  stay_on_this_processor();
  const auto thread = std::make_shared<Thread>();
  thread->number = number;
  thread->wait = Wait{.object = &thread->wait};
  thread->stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (thread->stack == MAP_FAILED) throw std::bad_alloc();
  mprotect(thread->stack, getpagesize(), PROT_NONE);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, thread->stack, kStackBytes);
  const int error = spawn(thread, &attributes, [work = std::move(work)]() -> void* {
    for (self->wait.reset(); work(); self->wait.reset()) {
      self->was_woken = false;
      self->wait = Wait{.object = &self->wait};
      self->give_turn_back();
    }
    self->is_in_call = true;
    self->set_inside(true);
    return nullptr;
  });
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a thread");
  return *thread;
}

int Scheduler::start_own(pthread_t* handle, const pthread_attr_t* attributes, void* (*body)(void*),
                         void* argument) {
  const Ours ours;
  // The caller may be a library's constructor.
  rebind();
  const auto thread = std::make_shared<Thread>();
  thread->number = ++own_count_;
  thread->is_own = thread->is_in_call = true;
  const int error =
      spawn(thread, attributes, [=] { return self->set_inside(true), body(argument); });
  *handle = thread->handle;
  return error;
}

Thread* Scheduler::find(pthread_t handle) const {
  // The handle of one that has ended may be given out again.
  const auto found = std::find_if(threads_.rbegin(), threads_.rend(), [&](const auto& thread) {
    return thread->is_own && pthread_equal(thread->handle, handle) != 0;
  });
  return found != threads_.rend() ? found->get() : nullptr;
}

void Scheduler::join(Thread& thread) {
  run_until([&] { return thread.has_ended.load(); }, &thread);
  race_detector::seen(self->is_ignored, [&] { return pthread_join(thread.handle, nullptr); });
  munmap(thread.stack, kStackBytes);
  std::erase_if(threads_, [&](const auto& each) { return each.get() == &thread; });
}

/// A thread that was started behind the hooks' backs may yet end a wait.
bool Scheduler::has_strangers() const {
  const auto is_running = [](const auto& thread) { return !thread->has_ended; };
  return !race_detector::is_present &&
         count_threads() - threads_at_start_ >= std::ranges::count_if(threads_, is_running);
}

}  // namespace vmmref::threads
