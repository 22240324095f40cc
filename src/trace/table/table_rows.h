// Splits delimited text into rows of cells, as scripts and spreadsheets write it.
#pragma once

#include <string_view>
#include <vector>

namespace vmmref::table {

/// A spreadsheet has at most 16,384 columns.
inline constexpr std::size_t kMaxCells = 65536;

class Rows {
 public:
  /// `text` comes from normalize_text() and starts at line `first_line`. A space as the delimiter
  /// stands for any run of spaces and tabs.
  Rows(std::string_view text, char delimiter, std::size_t first_line = 1)
      : rest_(text), delimiter_(delimiter), next_line_(first_line) {}

  /// Moves to the next row, which may be blank. False at the end. Throws InputError.
  bool next();

  /// Without padding and outer quotes. Doubled quotes inside stay doubled.
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// Where the row starts.
  std::size_t line() const { return line_; }
  /// The text ends right after the last cell, with no line end or closing quote.
  bool is_open_ended() const { return is_open_ended_; }
  std::size_t remaining_bytes() const { return rest_.size(); }

 private:
  void split(std::string_view& text);
  std::string_view take_cell(std::string_view& text);
  std::string_view take_quoted(std::string_view& text);
  bool is_padding(char c) const { return c == ' ' || (c == '\t' && delimiter_ != '\t'); }
  bool ends_cell(char c) const {
    return c == delimiter_ || c == '\n' || (delimiter_ == ' ' && c == '\t');
  }
  void skip_padding(std::string_view& text) const;

  std::string_view rest_;
  char delimiter_;
  std::size_t next_line_;
  std::size_t line_ = 0;
  bool is_open_ended_ = false;
  std::vector<std::string_view> cells_;
};

}  // namespace vmmref::table
