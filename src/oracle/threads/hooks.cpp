// What the C library's locks, waits, sleeps and clocks do for a thread that is in the subject. A
// lock stays the real one, and is only tried, so that sanitizers and other threads still see it.
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "oracle/threads/python_lock.h"
#include "oracle/threads/rebinding.h"
#include "oracle/threads/scheduler.h"

namespace vmmref::threads {
namespace {

using namespace std::chrono_literals;
using Kind = Wait::Kind;

template <auto kHook>
decltype(kHook) real = nullptr;

/// What the name is rebound to: the hook for a thread that is in the subject, and else the real
/// one.
template <auto kHook, class Answer, class... Arguments>
Answer dispatch(Arguments... arguments) {
  Thread* const thread = watched();
  if (thread == nullptr) return real<kHook>(arguments...);
  thread->caller = __builtin_return_address(0);
  return kHook(arguments...);
}

template <auto kHook, class Answer, class... Arguments>
Hook row(std::string_view name, Answer (* /*hook*/)(Arguments...)) {
  return {name, reinterpret_cast<void*>(dispatch<kHook, Answer, Arguments...>),
          reinterpret_cast<void**>(&real<kHook>)};
}

template <auto kHook>
Hook hook(std::string_view name) {
  return row<kHook>(name, kHook);
}

Scheduler& scheduler() { return *self->scheduler; }

/// Python's own mutexes make up its global lock, and a thread that holds that must not pause.
void point() {
  if (is_in_python(self->caller)) return self->set_inside(true);
  python::is_held() ? scheduler().tick() : scheduler().point();
}

std::optional<Time> at(const timespec* deadline) {
  return deadline != nullptr ? std::optional(scheduler().time_of(*deadline)) : std::nullopt;
}

Time after(const timespec& delay) {
  return scheduler().now() + std::clamp<time_t>(delay.tv_sec, 0, 1 << 30) * 1s +
         delay.tv_nsec * 1ns;
}

// Locks. Each kind has a function that tries, and gives EBUSY.

template <class Lock>
pid_t holder_of(Lock* lock) {
  if constexpr (std::is_same_v<Lock, pthread_mutex_t>) return lock->__data.__owner;
  if constexpr (std::is_same_v<Lock, pthread_rwlock_t>) return lock->__data.__cur_writer;
  return 0;
}

template <class Lock>
const void* key_of(Lock* lock) {
  return const_cast<std::remove_volatile_t<Lock>*>(lock);
}

/// The number tells apart the hooks for one type.
template <class Lock, int kWhich = 0>
int try_lock(Lock* lock) {
  point();
  return real<try_lock<Lock, kWhich>>(lock);
}

template <class Lock, int kWhich = 0>
int take(Lock* lock, std::optional<Time> deadline) {
  const char* what = std::is_same_v<Lock, pthread_mutex_t> ? "a mutex" : "a lock";
  for (;;) {
    const int error = real<try_lock<Lock, kWhich>>(lock);
    if (error != EBUSY) return error;
    if (!scheduler().wait({Kind::lock, what, key_of(lock), deadline, holder_of(lock)}))
      return ETIMEDOUT;
  }
}

template <class Lock, int kWhich = 0>
int timed_lock(Lock* lock, const timespec* deadline) {
  point();
  return take<Lock, kWhich>(lock, at(deadline));
}

template <class Lock, int kWhich = 0>
int clock_lock(Lock* lock, clockid_t /*clock*/, const timespec* deadline) {
  return timed_lock<Lock, kWhich>(lock, deadline);
}

template <class Lock, int kWhich = 0>
int plain_lock(Lock* lock) {
  return timed_lock<Lock, kWhich>(lock, nullptr);
}

template <class Lock>
int unlock(Lock* lock) {
  const int error = real<unlock<Lock>>(lock);
  scheduler().wake(key_of(lock));
  point();
  return error;
}

int once(pthread_once_t* control, void (*routine)()) {
  struct Running {
    const void* control;
    ~Running() {
      const Ours ours;
      std::erase(scheduler().running_once, control);
      scheduler().wake(control);
    }
  };
  while (std::ranges::count(scheduler().running_once, control) != 0)
    scheduler().wait({Kind::lock, "a pthread_once", control});
  const Running running{(Ours(), scheduler().running_once.emplace_back(control))};
  return real<once>(control, routine);
}

// Conditions, semaphores and futexes.

int timed_wait(pthread_cond_t* condition, pthread_mutex_t* mutex, const timespec* deadline) {
  point();
  real<unlock<pthread_mutex_t>>(mutex);
  scheduler().wake(mutex);
  const bool was_woken = scheduler().wait({Kind::signal, "a condition", condition, at(deadline)});
  take(mutex, {});
  return was_woken ? 0 : ETIMEDOUT;
}

int clock_wait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t /*clock*/,
               const timespec* deadline) {
  return timed_wait(condition, mutex, deadline);
}

int plain_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return timed_wait(condition, mutex, nullptr);
}

template <int kMost>
int notify(pthread_cond_t* condition) {
  point();
  scheduler().wake(condition, kMost);
  return real<notify<kMost>>(condition);
}

/// This is how Python first tries one of its locks. It would let others run if that failed, so it
/// may do so here.
int try_down(sem_t* semaphore) {
  if (python::is_held() && is_in_python(self->caller) && self->is_in_call) {
    self->points_to_pause == 1 ? python::without_lock([] { scheduler().point(); })
                               : scheduler().point();
  } else {
    point();
  }
  return real<try_down>(semaphore);
}

int timed_down(sem_t* semaphore, const timespec* deadline) {
  point();
  const bool is_lock = is_in_python(self->caller);
  while (real<try_down>(semaphore) != 0) {
    const char* what = is_lock ? "a lock or a condition of Python's" : "a semaphore";
    if (!scheduler().wait({Kind::signal, what, semaphore, at(deadline)}))
      return errno = ETIMEDOUT, -1;
  }
  return 0;
}

int clock_down(sem_t* semaphore, clockid_t /*clock*/, const timespec* deadline) {
  return timed_down(semaphore, deadline);
}

int plain_down(sem_t* semaphore) { return timed_down(semaphore, nullptr); }

int up(sem_t* semaphore) {
  const int result = real<up>(semaphore);
  scheduler().wake(semaphore);
  point();
  return result;
}

int read_clock(clockid_t clock, timespec* time);

/// Futures, atomic waits, the guards of static variables, and the locks of Rust and Abseil.
long system_call(long number, std::uint32_t* word, long command, long value, const timespec* time,
                 long other, long mask) {
  // Some builds of libstdc++ read their clocks so.
  if (number == SYS_clock_gettime) {
    auto* into = reinterpret_cast<timespec*>(command);  // NOLINT(performance-no-int-to-ptr)
    return read_clock(static_cast<clockid_t>(reinterpret_cast<std::intptr_t>(word)), into);
  }
  const long verb = number == SYS_futex ? static_cast<int>(command) & FUTEX_CMD_MASK : -1;
  if (verb == FUTEX_WAKE || verb == FUTEX_WAKE_BITSET) {
    point();
    scheduler().wake(word, static_cast<int>(value));
  }
  if (verb != FUTEX_WAIT && verb != FUTEX_WAIT_BITSET)
    return real<system_call>(number, word, command, value, time, other, mask);
  point();
  if (*word != static_cast<std::uint32_t>(value)) return errno = EAGAIN, -1;
  const auto deadline = verb == FUTEX_WAIT && time != nullptr ? after(*time) : at(time);
  return scheduler().wait({Kind::signal, "a futex", word, deadline}) ? 0 : (errno = ETIMEDOUT, -1);
}

// Sleeps.

int sleep_until(Time deadline) {
  point();
  while (scheduler().wait({.kind = Kind::sleep, .deadline = deadline})) {
  }
  return 0;
}

int sleep_by_clock(clockid_t /*clock*/, int flags, const timespec* time, timespec* /*left*/) {
  return sleep_until((flags & TIMER_ABSTIME) != 0 ? scheduler().time_of(*time) : after(*time));
}

int sleep_ns(const timespec* delay, timespec* /*left*/) { return sleep_until(after(*delay)); }
int sleep_us(useconds_t delay) { return sleep_until(scheduler().now() + delay * 1us); }
unsigned sleep_s(unsigned delay) { return sleep_until(scheduler().now() + delay * 1s); }
int give_way() { return sleep_us(1); }

// Descriptors. One of the subject's own threads may wait on one all its life, so it polls instead.

/// `ask` does not wait, and gives 0 if nothing is ready.
int poll_until(std::optional<Time> deadline, const std::function<int()>& ask) {
  for (;;) {
    scheduler().tick();
    const int ready = ask();
    if (ready != 0 || (deadline && scheduler().now() >= *deadline)) return ready;
    scheduler().wait(
        {.kind = Kind::descriptor, .deadline = deadline.value_or(scheduler().now() + 1ms)});
  }
}

std::optional<Time> after_ms(int delay) {
  return delay >= 0 ? std::optional(scheduler().now() + delay * 1ms) : std::nullopt;
}

int poll_among(pollfd* list, nfds_t count, int delay_ms) {
  if (count == 0 && delay_ms > 0) return sleep_until(after_ms(delay_ms).value());
  if (!self->is_own) return real<poll_among>(list, count, delay_ms);
  return poll_until(after_ms(delay_ms), [&] { return real<poll_among>(list, count, 0); });
}

int poll_set(int set, epoll_event* events, int most, int delay_ms) {
  if (!self->is_own) return real<poll_set>(set, events, most, delay_ms);
  return poll_until(after_ms(delay_ms), [&] { return real<poll_set>(set, events, most, 0); });
}

int select_among(int count, fd_set* in, fd_set* out, fd_set* odd, timeval* delay) {
  if (count != 0 || delay == nullptr) return real<select_among>(count, in, out, odd, delay);
  return sleep_until(after({delay->tv_sec, delay->tv_usec * 1000}));
}

ssize_t read_from(int descriptor, void* data, std::size_t bytes) {
  pollfd input{descriptor, POLLIN, 0};
  if (self->is_own && (fcntl(descriptor, F_GETFL) & O_NONBLOCK) == 0) poll_among(&input, 1, -1);
  return real<read_from>(descriptor, data, bytes);
}

// Clocks.

int read_clock(clockid_t clock, timespec* time) {
  const bool is_wall = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
  if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
    return real<read_clock>(clock, time);
  if (!is_in_python(self->caller) || python::is_held()) scheduler().tick();
  *time = scheduler().read_clock(is_wall);
  return 0;
}

int time_of_day(timeval* time, void* /*zone*/) {
  timespec now{};
  read_clock(CLOCK_REALTIME, &now);
  if (time != nullptr) *time = {now.tv_sec, now.tv_nsec / 1000};
  return 0;
}

time_t seconds(time_t* copy) {
  timespec now{};
  read_clock(CLOCK_REALTIME, &now);
  return copy != nullptr ? *copy = now.tv_sec : now.tv_sec;
}

// The subject's own threads.

int create(pthread_t* handle, const pthread_attr_t* attributes, void* (*body)(void*),
           void* argument) {
  return scheduler().start_own(handle, attributes, body, argument);
}

int join(pthread_t handle, void** result) {
  const Thread* thread = scheduler().find(handle);
  while (thread != nullptr && !thread->has_ended)
    scheduler().wait({Kind::end, "the end of a thread", thread});
  return real<join>(handle, result);
}

}  // namespace

std::span<const Hook> hooks() {
  using Mutex = pthread_mutex_t;
  using Shared = pthread_rwlock_t;
  using Spin = pthread_spinlock_t;
  static const std::array table{
      hook<try_lock<Mutex>>("pthread_mutex_trylock"),
      hook<plain_lock<Mutex>>("pthread_mutex_lock"),
      hook<timed_lock<Mutex>>("pthread_mutex_timedlock"),
      hook<clock_lock<Mutex>>("pthread_mutex_clocklock"),
      hook<unlock<Mutex>>("pthread_mutex_unlock"),
      hook<try_lock<Shared, 0>>("pthread_rwlock_tryrdlock"),
      hook<plain_lock<Shared, 0>>("pthread_rwlock_rdlock"),
      hook<timed_lock<Shared, 0>>("pthread_rwlock_timedrdlock"),
      hook<clock_lock<Shared, 0>>("pthread_rwlock_clockrdlock"),
      hook<try_lock<Shared, 1>>("pthread_rwlock_trywrlock"),
      hook<plain_lock<Shared, 1>>("pthread_rwlock_wrlock"),
      hook<timed_lock<Shared, 1>>("pthread_rwlock_timedwrlock"),
      hook<clock_lock<Shared, 1>>("pthread_rwlock_clockwrlock"),
      hook<unlock<Shared>>("pthread_rwlock_unlock"),
      hook<try_lock<Spin>>("pthread_spin_trylock"),
      hook<plain_lock<Spin>>("pthread_spin_lock"),
      hook<unlock<Spin>>("pthread_spin_unlock"),
      hook<once>("pthread_once"),
      hook<plain_wait>("pthread_cond_wait"),
      hook<timed_wait>("pthread_cond_timedwait"),
      hook<clock_wait>("pthread_cond_clockwait"),
      hook<notify<1>>("pthread_cond_signal"),
      hook<notify<INT32_MAX>>("pthread_cond_broadcast"),
      hook<try_down>("sem_trywait"),
      hook<plain_down>("sem_wait"),
      hook<timed_down>("sem_timedwait"),
      hook<clock_down>("sem_clockwait"),
      hook<up>("sem_post"),
      hook<system_call>("syscall"),
      hook<sleep_by_clock>("clock_nanosleep"),
      hook<sleep_ns>("nanosleep"),
      hook<sleep_us>("usleep"),
      hook<sleep_s>("sleep"),
      hook<give_way>("sched_yield"),
      hook<poll_among>("poll"),
      hook<poll_set>("epoll_wait"),
      hook<read_from>("read"),
      hook<select_among>("select"),
      hook<read_clock>("clock_gettime"),
      hook<time_of_day>("gettimeofday"),
      hook<seconds>("time"),
      hook<create>("pthread_create"),
      hook<join>("pthread_join"),
  };
  return table;
}

}  // namespace vmmref::threads
