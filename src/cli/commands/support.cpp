#include "cli/commands/support.h"

#include <unistd.h>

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

bool write_all(const char* path, std::string_view contents) {
  std::FILE* file = std::fopen(path, "wb");
  if (file == nullptr) return false;
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  return std::fclose(file) == 0 && written;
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

void require_folder_of(const std::filesystem::path& file) {
  require_folder(file.parent_path(), false);
}

void require_distinct(const std::string& input, const std::string& output) {
  std::error_code error;
  if (std::filesystem::is_regular_file(input, error) &&
      std::filesystem::equivalent(input, output, error)) {
    throw InputError(printable(output) + " is the input, which would be lost; name another file");
  }
}

void write_file(const std::string& path, std::string_view contents) {
  namespace fs = std::filesystem;
  if (path == "-") return fmt::print("{}", contents);
  // A device or a pipe must be written to, and a link followed, not replaced.
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  const bool in_place = fs::exists(status) && !fs::is_regular_file(status);
  const std::string target = fs::is_regular_file(status) ? fs::canonical(path).string() : path;
  const std::string draft = in_place ? path : fmt::format("{}.{}.tmp", target, getpid());
  if (write_all(draft.c_str(), contents) &&
      (in_place || std::rename(draft.c_str(), target.c_str()) == 0))
    return;
  const std::string reason = std::strerror(errno);
  if (!in_place) std::remove(draft.c_str());
  throw InputError(fmt::format("cannot write {}: {}", printable(path), reason));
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
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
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
