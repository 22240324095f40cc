#include "cli/commands/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "program/text_file.h"

namespace vmmref::cli {
namespace {

volatile std::sig_atomic_t interrupt_seen = 0;

}  // namespace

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
