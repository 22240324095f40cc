#include "adapters/subprocess.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

std::string read_until_closed(int descriptor) {
  std::string text;
  for (;;) {
    char buffer[4096];
    const ssize_t count = read(descriptor, buffer, sizeof buffer);
    if (count > 0) {
      text.append(buffer, static_cast<std::size_t>(count));
    } else if (count == 0 || errno != EINTR) {
      return text;
    }
  }
}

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

Finished run_to_end(std::vector<std::string> words, std::vector<std::string> variables) {
  const std::vector<char*> arguments = as_argv(words);
  add_inherited(variables);
  const std::vector<char*> environment = as_argv(variables);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // Our own input may be the program that is about to be replayed.
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output = read_until_closed(ends[0]);
  close(ends[0]);
  if (error != 0) {
    throw InputError(fmt::format("cannot run {}: {}", printable(words[0]), std::strerror(error)));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {status == 0, std::move(output)};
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

}  // namespace vmmref
