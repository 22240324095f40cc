#include "shim/recording.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace vmmref::shim {
namespace {

[[noreturn]] void reject_setting(const char* variable) {
  std::fprintf(stderr, "vmmref: the stand-ins for CUDA cannot use this %s\n", variable);
  std::_Exit(2);
}

/// A fork of this process has no such mapping.
std::pair<RunRecord*, pid_t> latest_record;

void note_crashes() {
  struct sigaction action {};
  action.sa_handler = [](int signal) {
    if (latest_record.second == getpid()) latest_record.first->signal = signal;
    raise(signal);
  };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    struct sigaction old {};
    if (sigaction(signal, nullptr, &old) == 0 && old.sa_handler == SIG_DFL)
      sigaction(signal, &action, nullptr);
  }
}

RunRecord* create_record(const std::string& folder, std::uint64_t& number) {
  int file = -1;
  do {
    const std::string path = folder + "/" + std::to_string(++number);
    file = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  } while (file < 0 && errno == EEXIST);
  if (file < 0 || ftruncate(file, sizeof(RunRecord)) != 0) reject_setting(kRecordsVariable);
  // The mapping keeps the lock, which so tells `run` whether this process is still there.
  flock(file, LOCK_EX);
  void* memory = mmap(nullptr, sizeof(RunRecord), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) reject_setting(kRecordsVariable);
  madvise(memory, sizeof(RunRecord), MADV_DONTFORK);
  auto* record = static_cast<RunRecord*>(memory);
  record->process = getpid();
  latest_record = {record, getpid()};
  std::atexit([] {
    const auto& [own, process] = latest_record;
    // Only _start is left then.
    if (process == getpid())
      own->returned_from_main = take_stack(own->modules, {false, false}).depth <= 1;
  });
  return record;
}

}  // namespace

Recording::Recording(std::string_view driver) {
  const char* chosen = std::getenv(kDriverVariable);
  is_meant_ = driver == (chosen != nullptr ? chosen : "mock");
  if (const char* folder = variable(kRecordsVariable)) record_ = create_record(folder, number_);
  const std::uint64_t sweep = setting(kSweepVariable, 0, 0, 2);
  if (sweep != 0 && record_ != nullptr) note_crashes();
  wants_sites_ = sweep == 2;
}

const char* Recording::variable(const char* name) const {
  const char* text = is_meant_ ? std::getenv(name) : nullptr;
  return text != nullptr && *text != 0 ? text : nullptr;
}

std::uint64_t Recording::setting(const char* name, std::uint64_t unset, std::uint64_t least,
                                 std::uint64_t most) const {
  const char* text = variable(name);
  const std::optional<std::uint64_t> value = text == nullptr ? unset : parse_count(text);
  if (!value || *value < least || *value > most) reject_setting(name);
  return *value;
}

std::vector<Fault> Recording::faults() const {
  std::vector<Fault> faults;
  const std::uint64_t chosen = setting(kProcessVariable, 0, 0, UINT64_MAX);
  if (chosen != 0 && chosen != number_) return faults;
  const char* text = variable(kFaultsVariable);
  for (std::string_view rest = text == nullptr ? "" : text; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    const std::optional<Fault> fault = parse_fault(item);
    if (!fault) reject_setting(kFaultsVariable);
    faults.push_back(*fault);
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
  }
  return faults;
}

void Recording::see(Call call, bool injected) {
  if (record_ == nullptr) return;
  ++record_->counts.by_call.at(static_cast<std::size_t>(Call::any));
  const std::uint64_t nth = ++record_->counts.by_call.at(static_cast<std::size_t>(call));
  const bool is_first_fault = injected && record_->counts.faults++ == 0;
  if (!is_first_fault && (!wants_sites_ || stack_hashes_.size() == record_->sites.size())) return;
  const RawStack stack = take_stack(record_->modules, {.executable_is_ours = false});
  if (is_first_fault) {
    record_->first_fault = stack;
    return;
  }
  const std::string_view bytes(reinterpret_cast<const char*>(&stack), sizeof stack);
  if (stack_hashes_.insert(std::hash<std::string_view>()(bytes) + row_of(call).code).second)
    record_->sites.at(stack_hashes_.size() - 1) = {call, nth};
}

}  // namespace vmmref::shim
