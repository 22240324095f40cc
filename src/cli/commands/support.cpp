#include "cli/commands/support.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

volatile std::sig_atomic_t interrupt_seen = 0;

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

void print_report(std::string_view text) {
  constexpr const char* kRed = "1;31";
  constexpr std::array<std::pair<std::string_view, const char*>, 5> kLeads{{{"FINDING", kRed},
                                                                            {"VIOLATION", kRed},
                                                                            {"UNMET", kRed},
                                                                            {"No violation", "32"},
                                                                            {"Verdict:", "1"}}};
  const char* refusal = std::getenv("NO_COLOR");
  if (isatty(STDOUT_FILENO) == 0 || (refusal != nullptr && *refusal != 0))
    return fmt::print("{}", text);
  while (!text.empty()) {
    std::string_view line = take_line(text);
    for (const auto& [lead, colour] : kLeads) {
      if (!line.starts_with(lead)) continue;
      fmt::print("\x1b[{}m{}\x1b[0m", colour, lead);
      line.remove_prefix(lead.size());
    }
    fmt::print("{}\n", line);
  }
}

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int signal) { interrupt_seen = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) {
    // A shell's background job is not to notice Ctrl-C.
    struct sigaction old {};
    if (sigaction(signal, nullptr, &old) == 0 && old.sa_handler != SIG_IGN)
      sigaction(signal, &action, nullptr);
  }
}

int interrupted() { return interrupt_seen; }

ProgressLine::ProgressLine()
    : start_(std::chrono::steady_clock::now()), on_terminal_(isatty(STDERR_FILENO) != 0) {}

double ProgressLine::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void ProgressLine::show(const std::string& text) {
  shown_at_ = seconds();
  fmt::print(stderr, "\r{}\x1b[K", text);
}

void ProgressLine::clear() {
  if (shown_at_ != 0) fmt::print(stderr, "\r\x1b[K");
}

}  // namespace vmmref::cli
