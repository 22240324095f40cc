#include "adapters/subprocess.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

bool is_program(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0;
}

std::vector<char*> as_argv(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Adds each of our own variables that is not there yet.
void add_inherited(std::vector<std::string>& variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view ours = *entry;
    const auto replaces = [start = ours.substr(0, ours.find('=') + 1)](const std::string& given) {
      return given.starts_with(start);
    };
    if (std::none_of(variables.begin(), variables.end(), replaces)) variables.emplace_back(ours);
  }
}

}  // namespace

pid_t start_process(Launch launch) {
  add_inherited(launch.variables);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (!launch.shares_input)
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const auto& [from, to] : {std::pair(launch.output, 1), std::pair(launch.errors, 2)}) {
    if (from != to) posix_spawn_file_actions_adddup2(&actions, from, to);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(
      &attributes, POSIX_SPAWN_SETSIGMASK | (launch.has_own_group ? POSIX_SPAWN_SETPGROUP : 0));
  // If our own parent left it ignored, the status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  pid_t process = 0;
  const int error = posix_spawnp(&process, launch.words[0].c_str(), &actions, &attributes,
                                 as_argv(launch.words).data(), as_argv(launch.variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return process;
  throw InputError(fmt::format("cannot run {}: {}", quote(launch.words[0]), std::strerror(error)));
}

int wait_for_process(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "waitpid");
  }
  return status;
}

void replace_process(const std::filesystem::path& program, std::vector<std::string> words) {
  execv(program.c_str(), as_argv(words).data());
  throw InputError(fmt::format("cannot run {}: {}", quote(program.string()), std::strerror(errno)));
}

QuietProcess::QuietProcess(Launch launch) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "pipe");
  pipe_ = ends[0];
  launch.output = launch.errors = ends[1];
  launch.has_own_group = true;
  try {
    process_ = start_process(std::move(launch));
  } catch (const InputError&) {
    for (const int end : ends) close(end);
    throw;
  }
  close(ends[1]);
}

QuietProcess::~QuietProcess() {
  kill(-process_, SIGKILL);
  close(pipe_);
}

int QuietProcess::finish(double seconds, std::size_t kept_bytes) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  pollfd source{pipe_, POLLIN, 0};
  for (bool ended = false;
       was_killed && !HeldSignals::is_one_waiting() && std::chrono::steady_clock::now() < end;) {
    // A pipe holds no more than this, so one read takes all that an ended process has left.
    std::array<char, 64 * KiB> buffer;
    const int timeout_ms = ended ? 0 : source.fd < 0 ? 1 : 20;
    const ssize_t count =
        poll(&source, 1, timeout_ms) > 0 ? read(pipe_, &buffer, sizeof buffer) : -1;
    if (count == 0) source.fd = -1;
    if (count > 0) output.append(buffer.data(), static_cast<std::size_t>(count));
    output.erase(0, output.size() - std::min(output.size(), kept_bytes));
    was_killed = !ended;
    siginfo_t info{};
    ended = waitid(P_PID, process_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  }
  if (was_killed) kill(-process_, SIGKILL), kill(process_, SIGKILL);
  return wait_for_process(process_);
}

Finished run_to_end(std::vector<std::string> words, std::vector<std::string> variables) {
  QuietProcess process({std::move(words), std::move(variables)});
  const int status = process.finish(INFINITY, SIZE_MAX);
  return {status == 0, std::move(process.output)};
}

std::optional<std::filesystem::path> find_program(std::string_view name) {
  if (name.find('/') != std::string_view::npos) {
    return is_program(name) ? std::optional(std::filesystem::absolute(name)) : std::nullopt;
  }
  const std::string folders = environment_variable("PATH");
  for (std::size_t start = 0; start < folders.size();) {
    const std::size_t end = std::min(folders.find(':', start), folders.size());
    const auto path = std::filesystem::path(folders.substr(start, end - start)) / name;
    if (end > start && is_program(path)) return std::filesystem::absolute(path);
    start = end + 1;
  }
  return std::nullopt;
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool add_to_environment(const std::vector<StartSetting>& settings) {
  bool changed = false;
  for (const auto& [variable, text] : settings) {
    const std::string old = environment_variable(variable.c_str());
    if (fmt::format(":{}:", old).find(fmt::format(":{}:", text)) != std::string::npos) continue;
    setenv(variable.c_str(), fmt::format("{}{}{}", text, old.empty() ? "" : ":", old).c_str(), 1);
    changed = true;
  }
  return changed;
}

}  // namespace vmmref
