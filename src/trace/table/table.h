// A delimited table whose columns are found by name. docs/logs.md lists what it tolerates.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/progress.h"
#include "trace/table/table_numbers.h"
#include "trace/table/table_rows.h"

namespace vmmref::table {

struct Column {
  std::string_view name;
  bool is_required = false;
};

/// The header must lie within this much of the start.
inline constexpr Bytes kHeadBytes = 256 * KiB;

/// Only the letters and digits, in lower case: the form in which names and words are compared.
std::string plain_name(std::string_view text);

/// Whether a line near the start names at least three of the columns.
bool has_header(std::string_view text, std::span<const Column> columns);

/// A `column` below is an index into the constructor's `columns`. Every error is an InputError that
/// names the line.
class Table {
 public:
  /// `text` comes from normalize_text(). Both arguments must outlive the table.
  Table(std::string_view text, std::span<const Column> columns);

  /// Calls `read` at each row of data, and adds the line to what it throws.
  void for_each_row(const ReadProgress& progress, const std::function<void()>& read);

  bool has(std::size_t column) const { return places_[column].has_value(); }
  /// Of the current row. Empty if the table lacks the column.
  std::string_view text(std::size_t column) const;
  std::uint64_t number(std::size_t column) { return convert(column, whole_number); }
  Bytes bytes(std::size_t column) { return convert(column, byte_count); }
  std::uint64_t pointer(std::size_t column) { return convert(column, pointer_value); }

  /// The file ends with this cell and no line end, so the cell may have lost its tail.
  bool may_be_cut(std::size_t column) const;
  /// Throws "Size 'x' CAUSE".
  [[noreturn]] void refuse(std::size_t column, std::string_view cause) const;

  std::size_t row_count() const { return row_count_; }
  /// About the table as a whole, once it has been read.
  std::vector<std::string> warnings() const;

 private:
  void adopt_header();
  bool next_row();
  void check_row() const;
  std::uint64_t convert(std::size_t column, std::uint64_t (*parse)(std::string_view));
  std::optional<Separator> look_up_meaning(std::size_t column, char separator) const;

  std::size_t total_bytes_;
  std::span<const Column> columns_;
  Rows rows_{{}, ','};
  /// At the header that is in force.
  Rows header_{{}, ','};
  /// By column: its place in a row.
  std::vector<std::optional<std::size_t>> places_;
  std::map<std::pair<std::size_t, char>, std::optional<Separator>> meanings_;
  std::size_t row_count_ = 0;
  std::size_t second_header_line_ = 0;
  std::string_view unended_column_;
};

}  // namespace vmmref::table
