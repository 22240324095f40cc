// What the commands share.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

#include "adapters/files.h"
#include "cli/commands/commands.h"
#include "vmmref/program.h"

namespace vmmref::cli {

Bytes size_argument(std::string_view flag, const std::string& text);
Bytes capacity_argument(const std::string& text);

inline constexpr double kMostSeconds = 1e7;
void require_seconds(double seconds);

/// These find out now that output cannot be written, and not after the time has been spent.
void require_folder(const std::filesystem::path& path, bool may_create);
using FileNames = std::vector<std::optional<std::string>>;
/// Also refuses an output that is an input, or another output.
void require_outputs(const FileNames& outputs, const FileNames& inputs);
/// The library or the module, if that is what it is.
std::optional<std::string> file_of(const SubjectArguments& subject);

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
