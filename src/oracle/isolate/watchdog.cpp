#include "oracle/isolate/watchdog.h"

#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <utility>

namespace vmmref {
namespace {

struct ProcessState {
  /// Without /proc, all time counts as sleep.
  bool is_running = false;
  std::chrono::milliseconds cpu{0};
  int threads = 0;
  Bytes memory_bytes = 0;
};

ProcessState state_of(pid_t process) {
  std::string line;
  std::ifstream file(fmt::format("/proc/{}/stat", process));
  std::getline(file, line);
  // After the name, which may hold anything, come the fields that proc(5) numbers from 3.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  ProcessState state;
  long ticks = 0;
  std::string field;
  for (int number = 3; number <= 24 && fields >> field; ++number) {
    if (number == 3) state.is_running = field != "S";
    if (number == 14 || number == 15) ticks += std::stol(field);
    if (number == 20) state.threads = std::stoi(field);
    if (number == 24) state.memory_bytes = std::stoull(field) * getpagesize();
  }
  state.cpu = std::chrono::milliseconds(ticks * 1000 / sysconf(_SC_CLK_TCK));
  return state;
}

bool waits_without_timeout(pid_t process) {
  std::ifstream file(fmt::format("/proc/{}/syscall", process));
  long number = -1;
  std::string argument;
  file >> number >> argument >> argument >> argument >> argument;
#ifdef SYS_pause
  if (file && number == SYS_pause) return true;
#endif
  return file && number == SYS_futex && argument == "0x0";
}

}  // namespace

std::optional<Watchdog::Verdict> Watchdog::look(std::uint64_t progress) {
  const Steady::duration interval = Steady::now() - looked_at_;
  if (interval < std::chrono::milliseconds(kIntervalMs)) return {};
  looked_at_ += interval;
  const ProcessState state = state_of(child_);
  if (state.memory_bytes > GiB + books_bytes_ + state_of(getpid()).memory_bytes)
    return Verdict{"memory", "took more than 1 GiB of host memory"};
  // Before its first step the child is loading the subject, which may take a while.
  const auto patience =
      progress == 0 ? std::max(patience_, std::chrono::milliseconds(10'000)) : patience_;
  // One whose memory grows fast is left to reach the cap, so that it always gets the same verdict.
  const bool grows = state.memory_bytes > memory_at_first_ + 16 * MiB;
  if (std::exchange(progress_, progress) != progress || grows) {
    memory_at_first_ = state.memory_bytes;
    cpu_at_first_ = state.cpu;
    asleep_ = {};
    return {};
  }
  if (state.cpu - cpu_at_first_ > patience / 2)
    return Verdict{"hang", "hung: it computes, and makes no progress"};
  if (state.is_running) return {};
  if (state.threads == 1 && waits_without_timeout(child_))
    return Verdict{"hang", "hung: its only thread waits for ever"};
  asleep_ += interval;
  if (asleep_ <= patience) return {};
  return Verdict{kAsleep, "hung: it sleeps, and makes no progress"};
}

}  // namespace vmmref
