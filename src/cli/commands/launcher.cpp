#include "cli/commands/launcher.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "adapters/subprocess.h"
#include "adapters/support_folder.h"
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
                 const ScratchFolder& folder, const std::vector<Fault>& faults,
                 std::size_t process) {
  variables.push_back(fmt::format("{}={}", shim::kProcessVariable, process));
  std::string list;
  for (const Fault& fault : faults) list += fault_flag(fault) + ",";
  variables.push_back(fmt::format("{}={}", shim::kFaultsVariable, list));
  variables.push_back(fmt::format("{}={}", shim::kRecordsVariable, folder.path()));
  return {arguments.command, variables};
}

RunReport report_of(int status, const ScratchFolder& folder,
                    const std::optional<std::string>& gpu) {
  RunReport report;
  report.gpu = gpu;
  report.exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  report.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  add_records(folder.path(), report);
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

}  // namespace

Launcher::Launcher(const RunArguments& arguments) : arguments_(arguments) {
  const std::string capacity =
      arguments.capacity ? std::to_string(capacity_argument(*arguments.capacity)) : "";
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
  pass_signals_on();
  const ScratchFolder folder;
  Launch launch = launch_of(arguments_, variables_, folder, faults, arguments_.process);
  launch.output = arguments_.json ? STDERR_FILENO : STDOUT_FILENO;
  launch.shares_input = true;
  const pid_t command = start_process(launch);
  running_command = command;
  if (early_signal != 0) kill(command, early_signal);
  const int status = wait_for_process(command);
  running_command = 0;
  return report_of(status, folder, gpu_);
}

RunReport Launcher::run_quietly(double seconds, const std::optional<ProcessFault>& fault) const {
  const HeldSignals held;
  const ScratchFolder folder;
  Launch launch = fault ? launch_of(arguments_, variables_, folder, {fault->fault}, fault->process)
                        : launch_of(arguments_, variables_, folder, {}, 0);
  launch.variables.push_back(fmt::format("{}={}", shim::kSweepVariable, fault ? 1 : 2));
  QuietProcess command(launch);
  // Those that outlive it are read as still running, before they are ended.
  RunReport report = report_of(command.finish(seconds, 8 * KiB), folder, gpu_);
  // A worker may have left the group, as those of torchrun do. It has its record mapped.
  for (const int process : report.running) {
    if (file_bytes(fmt::format("/proc/{}/maps", process)).find(basename(folder.path().c_str())) !=
        std::string::npos)
      kill(process, SIGKILL);
  }
  report.timed_out = command.was_killed;
  report.output = std::move(command.output);
  return report;
}

}  // namespace vmmref::cli
