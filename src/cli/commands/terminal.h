// The user's terminal while a command runs: colour, progress and Ctrl-C.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace vmmref::cli {

/// Prints a report. On a terminal, and unless NO_COLOR is set, the words that lead its most
/// important lines are coloured.
void print_report(std::string_view text);

/// From now on, Ctrl-C and SIGTERM only set a flag, until a second one comes.
void catch_interrupts();
/// The signal that came, or 0.
int interrupted();

/// One line on standard error that is rewritten in place, if that is a terminal.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  double seconds() const;
  bool is_shown() const { return on_terminal_; }
  /// Whether it is time to show something new.
  bool is_due() const { return on_terminal_ && seconds() > shown_at_ + 0.2; }
  void show(const std::string& text);
  void clear();

 private:
  std::chrono::steady_clock::time_point start_;
  bool on_terminal_;
  double shown_at_ = 0;
};

}  // namespace vmmref::cli
