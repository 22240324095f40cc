#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace vmmref {

struct Finished {
  bool succeeded = false;
  /// Standard output and standard error, as they came.
  std::string output;
};

/// Runs words[0], a path, with no shell and no input. Throws InputError if it cannot be started.
/// `variables`, each NAME=VALUE, lie over our own environment.
Finished run_to_end(std::vector<std::string> words, std::vector<std::string> variables = {});

/// As a shell finds it: a name with a slash is a path, and any other is looked for in PATH.
std::optional<std::filesystem::path> find_program(std::string_view name);

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

}  // namespace vmmref
