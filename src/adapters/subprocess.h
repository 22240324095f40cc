// The one way in which vmmref starts a process.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "adapters/files.h"

namespace vmmref {

struct Launch {
  /// The first is looked for in PATH, unless it has a slash. There is no shell.
  std::vector<std::string> words;
  /// Each NAME=VALUE. They lie over our own environment.
  std::vector<std::string> variables{};
  /// Descriptors for its standard output and error.
  int output = 1;
  int errors = 2;
  /// Without it, its standard input is empty.
  bool shares_input = false;
  /// Whether it leads a process group, which the terminal's signals then do not reach.
  bool has_own_group = false;
};

/// Throws InputError if it cannot be started.
pid_t start_process(Launch launch);
/// Gives the status as waitpid does.
int wait_for_process(pid_t process);
/// Becomes this command. Throws InputError if it cannot.
[[noreturn]] void replace_process(const std::filesystem::path& program,
                                  std::vector<std::string> words);

/// A command that runs out of sight, in a process group that ends with this object. Its output is
/// kept. A signal to us ends it too, and takes effect once it is gone.
class QuietProcess {
 public:
  explicit QuietProcess(Launch launch);
  QuietProcess(const QuietProcess&) = delete;
  QuietProcess& operator=(const QuietProcess&) = delete;
  ~QuietProcess();

  /// Kills it after this long. Gives the status as waitpid does.
  int finish(double seconds, std::size_t kept_bytes);

  /// The end of its standard output and standard error, as they came.
  std::string output;
  bool was_killed = true;

 private:
  HeldSignals held_;
  int pipe_ = -1;
  pid_t process_ = 0;
};

struct Finished {
  bool succeeded = false;
  std::string output;
};

/// With no input: our own may be the program that is about to be replayed.
Finished run_to_end(std::vector<std::string> words, std::vector<std::string> variables = {});

/// As a shell finds it: a name with a slash is a path, and any other is looked for in PATH.
std::optional<std::filesystem::path> find_program(std::string_view name);

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

/// Text that a variable must hold when a process starts, such as a library in LD_PRELOAD.
struct StartSetting {
  std::string variable;
  std::string text;
};

/// Puts each text first in its variable's list, unless it is there: the first library wins, and the
/// last option, so the user's own options still hold. False if nothing was new.
bool add_to_environment(const std::vector<StartSetting>& settings);

}  // namespace vmmref
