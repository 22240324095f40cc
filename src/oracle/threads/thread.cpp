// The turn passes by a bare futex, which no sanitizer takes for synchronisation. A thread that has
// lent it pokes the borrower with a signal for as long as that shows no sign of life.
#include "oracle/threads/thread.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <utility>

#include "oracle/threads/python_lock.h"
#include "oracle/threads/race_detector.h"
#include "oracle/threads/rebinding.h"
#include "oracle/threads/scheduler.h"

namespace vmmref::threads {
namespace {

constexpr int kPokeSignal = SIGURG;
constexpr timespec kPokeInterval{0, 250'000};

void give_turn(Thread& thread) {
  thread.has_turn = 1;
  syscall(SYS_futex, &thread.has_turn, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

void take_turn(Thread& thread, const Thread* suspect) {
  std::uint64_t progress = suspect != nullptr ? suspect->progress.load() : 0;
  while (thread.has_turn.exchange(0) == 0) {
    if (suspect != nullptr && suspect->has_ended) suspect = nullptr;
    const long woken = syscall(SYS_futex, &thread.has_turn, FUTEX_WAIT_PRIVATE, 0,
                               suspect != nullptr ? &kPokeInterval : nullptr, nullptr, 0);
    if (suspect == nullptr || woken == 0 || !suspect->is_inside) continue;
    if (const std::uint64_t now = suspect->progress; std::exchange(progress, now) == now)
      syscall(SYS_tgkill, getpid(), suspect->id.load(), kPokeSignal, 0, 0, 0);
  }
}

/// What the pokes have found since the thread's last sign of life.
struct Pokes {
  std::uint64_t progress = 0;
  std::uintptr_t instruction = 0;
  std::uintptr_t stack = 0;
  std::int64_t cpu_ns = 0;
  int count = 0;
  int in_one_place = 0;
};
thread_local Pokes pokes;

bool is_stuck(const Thread& thread, const mcontext_t& registers) {
#ifdef __x86_64__
  const auto instruction = static_cast<std::uintptr_t>(registers.gregs[REG_RIP]);
  const auto stack = static_cast<std::uintptr_t>(registers.gregs[REG_RSP]);
#else
  const std::uintptr_t instruction = registers.pc;
  const std::uintptr_t stack = registers.sp;
#endif
  if (pokes.progress != thread.progress) pokes = {thread.progress};
  const bool is_same = std::exchange(pokes.instruction, instruction) == instruction;
  // The C library may hold a lock of its own, unless it is blocked in the kernel.
  if (is_in_c_library(instruction))
    return (pokes.in_one_place = is_same ? pokes.in_one_place + 1 : 0) >= 16;
  timespec cpu{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
  // On a busy machine it may not have run since the last poke.
  const std::int64_t cpu_ns = cpu.tv_sec * 1'000'000'000 + cpu.tv_nsec;
  if (cpu_ns - pokes.cpu_ns < kPokeInterval.tv_nsec / 2) return false;
  pokes.cpu_ns = cpu_ns;
  // Any code that Python runs has much the same stack.
  const bool is_near = std::exchange(pokes.stack, stack) - stack + 256 <= 512 && !python::is_held();
  pokes.in_one_place = is_near ? pokes.in_one_place + 1 : 0;
  return pokes.in_one_place >= 5 || ++pokes.count >= 200;
}

void on_poke(int /*signal*/, siginfo_t* /*info*/, void* context) {
  Thread* thread = watched();
  // Its progress must stay as it is, so this is less than leaving the subject.
  if (thread == nullptr || !thread->is_inside.exchange(false)) return;
  const int error = errno;
  const bool gives_way = is_stuck(*thread, static_cast<ucontext_t*>(context)->uc_mcontext);
  thread->is_inside = true;
  if (gives_way) thread->scheduler->wait({.kind = Wait::Kind::spin, .deadline = Time{}});
  errno = error;
}

}  // namespace

std::string Thread::name() const {
  return (is_own ? "own thread " : "thread ") + std::to_string(number);
}

void Thread::lend_turn(Thread& next) {
  next.lender = this;
  next.progress_at_turn = next.progress;
  is_lending = true;
  give_turn(next);
  take_turn(*this, &next);
  is_lending = false;
}

void Thread::give_turn_back() {
  give_turn(*lender);
  await_turn();
}

/// Nobody lends the main thread its turn, and it may spin until one of the subject's own has run.
void Thread::await_turn() { take_turn(*this, is_own ? main.get() : nullptr); }

void Thread::end() {
  is_inside = false;
  race_detector::ignore(is_ignored, false);
  self = nullptr;
  has_ended = true;
  if (lender != nullptr) give_turn(*lender);
}

void Thread::set_inside(bool inside) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  progress.store(progress.load(kRelaxed) + 1, kRelaxed);
  is_inside.store(inside, kRelaxed);
  race_detector::ignore(is_ignored, !(inside && is_in_call));
}

void watch_for_spinning() {
  struct sigaction action {};
  action.sa_sigaction = on_poke;
  // A deadlock leaves the handler by longjmp.
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;
  sigaction(kPokeSignal, &action, nullptr);
}

}  // namespace vmmref::threads
