// A log's line without what launchers, loggers and terminals have added to it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace vmmref::message {

struct LogLine {
  std::optional<int> rank{};
  /// After the ranks, times, levels and quote marks at its start.
  std::string_view body{};
  /// Ray and vLLM name the process.
  std::optional<int> process{};
};

LogLine split_prefix(std::string_view line);

struct LogFrame {
  std::string_view path, function;
  std::uint64_t line = 0;
};
/// A frame of a traceback as Python, Jupyter or Rich prints it.
std::optional<LogFrame> frame_in(std::string_view body);

/// Removes a terminal's escape sequences, also where JSON has spelt them out.
void strip_escapes(std::string& line);

/// Adds the text in lower case, without spaces, quotes, markup or anything outside ASCII. A message
/// then reads the same wherever it was wrapped.
void append_packed(std::string_view text, std::string& packed);

}  // namespace vmmref::message
