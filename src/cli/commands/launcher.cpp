#include "cli/commands/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "adapters/subprocess.h"
#include "adapters/support_folder.h"
#include "cli/commands/record_folder.h"
#include "cli/commands/support.h"
#include "driver/cuda/api.h"
#include "shim/run_record.h"

namespace vmmref::cli {
namespace {

void preload(const char* auditor, std::initializer_list<const char*> libraries) {
  const std::string folder = support_folder();
  // Only a full path beats a program's RPATH, but in LD_PRELOAD a space would split it.
  const bool has_space = folder.find(' ') != std::string::npos;
  std::vector<StartSetting> settings = loader_settings(auditor);
  for (const char* library : libraries) {
    const std::string path = support_file(library);
    settings.push_back({"LD_PRELOAD", has_space ? basename(library) : path});
  }
  add_to_environment(settings);
}

/// Throws NoGpu.
std::string name_of_first_gpu() {
  const cuda::Api api;
  cuda::start(api);
  std::array<char, 256> name{};
  cuda::ignore(cuda::Entry<char*, int, int>("cuDeviceGetName")(name.data(), name.size() - 1, 0));
  return name.data();
}

Launch launch_of(const RunArguments& arguments, std::vector<std::string> variables,
                 const RecordFolder& folder, const std::vector<Fault>& faults,
                 std::size_t process) {
  variables.push_back(fmt::format("{}={}", shim::kProcessVariable, process));
  std::string list;
  for (const Fault& fault : faults) list += fault_flag(fault) + ",";
  variables.push_back(fmt::format("{}={}", shim::kFaultsVariable, list));
  variables.push_back(fmt::format("{}={}", shim::kRecordsVariable, folder.path()));
  return {arguments.command, variables};
}

RunReport report_of(int status, const RecordFolder& folder, const std::optional<std::string>& gpu) {
  RunReport report;
  report.gpu = gpu;
  report.exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  report.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  folder.add_to(report);
  return report;
}

volatile std::sig_atomic_t running_command = 0;
volatile std::sig_atomic_t early_signal = 0;

/// What the terminal sends reaches the command without our help.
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

/// Keeps the end of what comes through the pipe. False if the process is still there afterwards.
bool listen_to(pid_t process, int pipe, double seconds, std::string& output) {
  constexpr std::size_t kKeptBytes = 8 * KiB;
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  pollfd source{pipe, POLLIN, 0};
  for (bool ended = false; interrupted() == 0 && std::chrono::steady_clock::now() < end;) {
    std::array<char, 64 * KiB> buffer;
    const int timeout_ms = ended ? 0 : source.fd < 0 ? 1 : 20;
    const ssize_t count =
        poll(&source, 1, timeout_ms) > 0 ? read(pipe, &buffer, sizeof buffer) : -1;
    if (count == 0) source.fd = -1;
    if (count > 0) output.append(buffer.data(), static_cast<std::size_t>(count));
    output.erase(0, output.size() - std::min(output.size(), kKeptBytes));
    if (ended) return true;
    // It is not reaped yet, so that the number of its process group stays its own.
    siginfo_t info{};
    ended = waitid(P_PID, process, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  }
  return false;
}

}  // namespace

Launcher::Launcher(const RunArguments& arguments) : arguments_(arguments) {
  std::string capacity;
  if (arguments.capacity) {
    const Bytes bytes = size_argument("--capacity", *arguments.capacity);
    if (bytes > kMaxCapacityBytes)
      throw InputError("--capacity: a device has at most " + size_text(kMaxCapacityBytes));
    capacity = std::to_string(bytes);
  }
  variables_ = {fmt::format("{}={}", shim::kCapacityVariable, capacity),
                fmt::format("{}={}", shim::kDevicesVariable, arguments.devices),
                fmt::format("{}={}", shim::kDriverVariable, arguments.driver)};
  if (arguments.driver == "cuda") {
    gpu_ = name_of_first_gpu();
    add_to_environment({{"LD_LIBRARY_PATH", support_folder() / "gpu"}});
    preload("libvmmref_gpu_lookups.so", {"gpu/libvmmref_gpu.so"});
  } else {
    add_to_environment({{"LD_LIBRARY_PATH", support_folder()}});
    preload(kRuntimeAuditor, {"libcudart.so.12", "libcudart.so.13", "libcuda.so.1"});
  }
}

RunReport Launcher::run(const std::vector<Fault>& faults) const {
  const RecordFolder folder;
  Launch launch = launch_of(arguments_, variables_, folder, faults, arguments_.process);
  launch.output = arguments_.json ? STDERR_FILENO : STDOUT_FILENO;
  launch.shares_input = true;
  pass_signals_on();
  const pid_t command = start_process(launch);
  running_command = command;
  if (early_signal != 0) kill(command, early_signal);
  const int status = wait_for_process(command);
  running_command = 0;
  return report_of(status, folder, gpu_);
}

RunReport Launcher::run_quietly(const Quiet& how) const {
  const RecordFolder folder;
  Launch launch =
      how.fault ? launch_of(arguments_, variables_, folder, {how.fault->fault}, how.fault->process)
                : launch_of(arguments_, variables_, folder, {}, 0);
  launch.variables.push_back(fmt::format("{}={}", shim::kSweepVariable, how.fault ? 1 : 2));
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  launch.output = launch.errors = ends[1];
  launch.has_own_group = true;
  const pid_t command = start_process(launch);
  close(ends[1]);
  std::string output;
  const bool ended = listen_to(command, ends[0], how.seconds, output);
  if (!ended) kill(-command, SIGKILL), kill(command, SIGKILL);
  // Those that outlive it are read as still running, before they are ended.
  RunReport report = report_of(wait_for_process(command), folder, gpu_);
  kill(-command, SIGKILL);
  close(ends[0]);
  report.timed_out = !ended;
  report.output = std::move(output);
  return report;
}

}  // namespace vmmref::cli
