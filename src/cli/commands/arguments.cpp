#include "cli/commands/arguments.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// Also if neither is there yet.
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code error;
  if (std::filesystem::exists(a, error))
    return std::filesystem::is_regular_file(a, error) && std::filesystem::equivalent(a, b, error);
  return std::filesystem::weakly_canonical(std::filesystem::absolute(a), error) ==
         std::filesystem::weakly_canonical(std::filesystem::absolute(b), error);
}

}  // namespace

Bytes size_argument(std::string_view flag, const std::string& text) {
  if (const auto bytes = parse_size(text)) return *bytes;
  throw InputError(fmt::format(
      "{}: {} is not a size; write bytes, or a number and a unit as in 12GiB", flag, quote(text)));
}

Bytes capacity_argument(const std::string& text) {
  const Bytes bytes = size_argument("--capacity", text);
  if (bytes <= kMaxCapacityBytes) return bytes;
  throw InputError("--capacity: a device has at most " + size_text(kMaxCapacityBytes));
}

void require_seconds(double seconds) {
  if (std::isnan(seconds) || seconds < 0 || seconds > kMostSeconds)
    throw InputError(fmt::format("--seconds: give a number from 0 to {:.0f}", kMostSeconds));
}

void require_folder(const std::filesystem::path& path, bool may_create) {
  std::error_code error;
  std::filesystem::path existing = std::filesystem::absolute(path.empty() ? "." : path, error);
  while (may_create && !std::filesystem::exists(existing, error) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  if (!std::filesystem::is_directory(existing, error)) {
    throw InputError(printable(existing.string()) + " is not a folder");
  }
}

void require_outputs(const FileNames& outputs, const FileNames& inputs) {
  std::vector<std::string> earlier;
  for (const std::optional<std::string>& each : outputs) {
    const std::string output = each.value_or("-");
    if (output == "-") continue;
    std::error_code error;
    require_folder(std::filesystem::path(output).parent_path(), false);
    if (output.empty() || std::filesystem::is_directory(output, error))
      throw InputError(quote(output) + " is a folder; name a file");
    if (access(output.c_str(), W_OK) != 0 && errno != ENOENT)
      throw InputError(fmt::format("cannot write {}: {}", printable(output), std::strerror(errno)));
    for (const std::optional<std::string>& input : inputs) {
      if (input && std::filesystem::exists(output, error) &&
          is_same_file(*input == "-" ? "/dev/stdin" : *input, output))
        throw InputError(printable(output) +
                         " is an input, which would be lost; name another file");
    }
    // What we were given open is added to, and so can take several reports.
    if (is_same_file("/dev/stdout", output) || is_same_file("/dev/stderr", output)) continue;
    if (std::ranges::any_of(earlier,
                            [&](const std::string& other) { return is_same_file(other, output); }))
      throw InputError(printable(output) + " is named for two outputs, of which one would be lost");
    earlier.push_back(output);
  }
}

std::optional<std::string> file_of(const SubjectArguments& subject) {
  const std::string& name = subject.name;
  return name.starts_with("python:") ? name.substr(name.find(':') + 1) : name;
}

}  // namespace vmmref::cli
