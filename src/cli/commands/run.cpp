// `vmmref run`: somebody's own program on the stand-ins.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "adapters/support_folder.h"
#include "cli/commands/record_folder.h"
#include "cli/commands/support.h"
#include "report/run_report.h"
#include "shim/run_record.h"

namespace vmmref::cli {
namespace {

Call call_argument(std::string_view name) {
  if (name.ends_with("_v2")) name.remove_suffix(3);
  if (const std::optional<Call> call = call_counting(name)) return *call;
  std::string names;
  for (const CallRow& row : kCalls) names += fmt::format("{}, ", row.name);
  throw InputError(
      fmt::format("--fail: {} cannot be made to fail; take one of {}or its twin in "
                  "the runtime, such as cudaMalloc",
                  quote(name), names));
}

Fault fault_argument(const std::string& text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  const Call call = call_argument(std::string_view(text).substr(0, colon));
  if (auto fault = shim::parse_fault(std::string(name_of(call)) + text.substr(colon)))
    return *fault;
  throw InputError("--fail: " + quote(text) + " is not CALL:K or CALL:K+, with K counted from 1");
}

void prepend_to_variable(const char* variable, const std::string& first) {
  const char* rest = std::getenv(variable);
  setenv(variable, (rest == nullptr || *rest == 0 ? first : first + ":" + rest).c_str(), 1);
}

void put_stand_ins_first() {
  const std::string folder = support_folder();
  if (folder.find_first_of(":;$") != std::string::npos) {
    throw InputError("the dynamic loader cannot take a path with : ; or $ in it, as " +
                     printable(folder));
  }
  // Only a full path beats a program's RPATH, but in LD_PRELOAD a space would split it.
  const std::string prefix = folder.find(' ') == std::string::npos ? folder + "/" : "";
  for (const char* library : {"libcudart.so.12", "libcudart.so.13", "libcuda.so.1"}) {
    // The loader would only warn, and the program might then reach a real GPU.
    if (!std::filesystem::exists(folder + "/" + library)) {
      throw InputError(
          fmt::format("the stand-in {} is missing from {}", library, printable(folder)));
    }
    prepend_to_variable("LD_PRELOAD", prefix + library);
  }
  prepend_to_variable("LD_LIBRARY_PATH", folder);
  // Or else a program built with AddressSanitizer refuses to start after a preloaded library.
  prepend_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

void pass_settings(const RunArguments& arguments, const std::vector<Fault>& faults) {
  const Bytes capacity_bytes = arguments.capacity ? size_argument("--capacity", *arguments.capacity)
                                                  : MockConfig{}.capacity_bytes;
  if (capacity_bytes > kMaxCapacityBytes) {
    throw InputError("--capacity: a device has at most " + size_text(kMaxCapacityBytes));
  }
  std::string list;
  for (const Fault& fault : faults) {
    list += fmt::format("{}:{}{},", name_of(fault.call), fault.nth, fault.persistent ? "+" : "");
  }
  setenv(shim::kCapacityVariable, std::to_string(capacity_bytes).c_str(), 1);
  setenv(shim::kDevicesVariable, std::to_string(arguments.devices).c_str(), 1);
  setenv(shim::kFaultsVariable, list.c_str(), 1);
}

volatile std::sig_atomic_t running_command = 0;
volatile std::sig_atomic_t early_signal = 0;

/// The command ends and we still report. What the terminal sends reaches it without our help.
void pass_signals_on() {
  struct sigaction action {};
  action.sa_sigaction = [](int signal, siginfo_t* info, void* /*context*/) {
    if (running_command == 0) {
      early_signal = signal;
    } else if (info->si_code <= 0) {
      kill(running_command, signal);
    }
  };
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    // One that is ignored, as under nohup, stays so for the command too.
    if (std::signal(signal, SIG_IGN) != SIG_IGN) sigaction(signal, &action, nullptr);
  }
}

/// Gives the status as waitpid does.
int spawn_and_wait(std::vector<std::string> words, bool output_to_stderr) {
  std::vector<char*> argv(words.size() + 1);
  std::transform(words.begin(), words.end(), argv.begin(),
                 [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (output_to_stderr) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  // If our own parent left it ignored, the command's status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  pass_signals_on();
  pid_t command = 0;
  const int error = posix_spawnp(&command, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw InputError("cannot run " + quote(words[0]) + ": " + std::strerror(error));
  running_command = command;
  if (early_signal != 0) kill(command, early_signal);
  int status = 0;
  const pid_t ended = waitpid(command, &status, 0);
  running_command = 0;
  if (ended != command) throw std::runtime_error("cannot wait for the command");
  return status;
}

}  // namespace

int run_on_stand_ins(const RunArguments& arguments) {
  std::vector<Fault> faults(arguments.faults.size());
  std::transform(arguments.faults.begin(), arguments.faults.end(), faults.begin(), fault_argument);
  pass_settings(arguments, faults);
  if (arguments.command.empty())
    throw InputError("run: give the command after --, as in vmmref run -- ./allocator_test");
  put_stand_ins_first();
  const RecordFolder folder;
  setenv(shim::kRecordsVariable, folder.path().c_str(), 1);
  const int status = spawn_and_wait(arguments.command, arguments.json);

  RunReport report;
  report.exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  report.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const std::vector<CallCounts> calls = folder.add_to(report);
  for (std::size_t i = 0; i < faults.size(); ++i) {
    const auto reached = [&](const CallCounts& counts) {
      return counts[faults[i].call] >= faults[i].nth;
    };
    if (std::none_of(calls.begin(), calls.end(), reached))
      report.faults_not_fired.push_back(arguments.faults[i]);
  }
  fmt::print(arguments.json ? stdout : stderr, "{}",
             arguments.json ? run_json(report) : run_text(report));
  if (report.failed()) return kFailed;
  return report.passed() ? kDone : kBadInput;
}

}  // namespace vmmref::cli
