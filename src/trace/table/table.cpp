#include "trace/table/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "program/text_file.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref::table {
namespace {

using Cells = std::vector<std::string_view>;

constexpr std::size_t kFewestNames = 3;

bool is_named(const std::string& plain, const Column& column) {
  const std::string name = plain_name(column.name);
  return plain == name || plain == name + "bytes";
}

std::size_t count_names(const Cells& cells, std::span<const Column> columns) {
  std::vector<bool> found(columns.size());
  for (const std::string_view cell : cells) {
    const std::string plain = plain_name(cell);
    for (std::size_t i = 0; i < columns.size() && !plain.empty(); ++i) {
      if (is_named(plain, columns[i])) found[i] = true;
    }
  }
  return static_cast<std::size_t>(std::count(found.begin(), found.end(), true));
}

std::size_t count_numbers(const Cells& cells) {
  return static_cast<std::size_t>(std::count_if(cells.begin(), cells.end(), [](auto cell) {
    return !cell.empty() && cell[0] >= '0' && cell[0] <= '9';
  }));
}

/// A row that starts with a spreadsheet's "#N/A", "#REF!" or "####" is still data.
bool is_comment(const Cells& cells) {
  const std::string_view first = cells[0];
  if (!first.starts_with('#')) return false;
  const bool is_error =
      first.size() > 1 &&
      first.find_first_not_of("#ABCDEFGHIJKLMNOPQRSTUVWXYZ/0!?_") == std::string_view::npos &&
      first[1] != '0';
  return !is_error || count_numbers(cells) == 0;
}

/// Of a line that may be anything: none if its quotes make no sense.
Cells cells_of(std::string_view line, char delimiter) {
  Rows rows(line, delimiter);
  try {
    return rows.next() ? rows.cells() : Cells{};
  } catch (const InputError&) {
    return {};
  }
}

/// A spreadsheet's "sep=;".
std::optional<char> declared_delimiter(std::string_view line) {
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || lower_case(line.substr(0, 4)) != "sep=") return std::nullopt;
  return line[4];
}

struct Header {
  std::size_t offset = 0;
  std::size_t line = 0;
  char delimiter = ',';
  std::size_t names = 0;
};

/// The first line that names enough columns. A title may name some too, so with spaces for
/// delimiters most of a line's words must be names.
std::optional<Header> find_header(std::string_view text, std::span<const Column> columns) {
  const std::string_view head = text.substr(0, kHeadBytes);
  std::string delimiters = ",;\t| ";
  std::string_view rest = head;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    Header best{.offset = head.size() - rest.size(), .line = number};
    const std::string_view line = take_line(rest);
    for (const char delimiter : delimiters) {
      if (line.find(delimiter) == std::string_view::npos) continue;
      const Cells cells = cells_of(line, delimiter);
      if (delimiter == ' ' && cells.size() > 2 * columns.size()) continue;
      const std::size_t names = count_names(cells, columns);
      if (names <= best.names || (delimiter == ' ' && 2 * names <= cells.size())) continue;
      best.delimiter = delimiter;
      best.names = names;
    }
    if (best.names >= kFewestNames) return best;
    if (const auto declared = declared_delimiter(line))
      delimiters = *declared + std::string(",;\t| ");
  }
  return std::nullopt;
}

/// Sorting in a spreadsheet can move the header down, and skipping data would go unnoticed.
void check_titles(std::string_view titles, const Header& header) {
  for (std::size_t number = 1; !titles.empty(); ++number) {
    const Cells cells = cells_of(take_line(titles), header.delimiter);
    if (cells.size() < header.names || 2 * count_numbers(cells) <= header.names) continue;
    if (is_comment(cells)) continue;
    throw InputError(fmt::format("line {}: a row of data comes before the header in line {}",
                                 number, header.line));
  }
}

/// A blank row, a comment, a ruled line, a code fence, or "sep=;" where two files were joined.
bool is_filler(const Cells& cells) {
  if (is_comment(cells) || (cells.size() <= 2 && cells[0].starts_with("sep="))) return true;
  return std::all_of(cells.begin(), cells.end(), [](std::string_view cell) {
    return cell.find_first_not_of("-=+:` \x1a") == std::string_view::npos;
  });
}

}  // namespace

std::string plain_name(std::string_view text) {
  std::string name = lower_case(text);
  std::erase_if(name, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return name;
}

bool has_header(std::string_view text, std::span<const Column> columns) {
  return find_header(text, columns).has_value();
}

Table::Table(std::string_view text, std::span<const Column> columns)
    : total_bytes_(text.size()), columns_(columns) {
  const auto header = find_header(text, columns);
  if (!header) throw InputError("no line near the start names the table's columns");
  check_titles(text.substr(0, header->offset), *header);
  rows_ = Rows(text.substr(header->offset), header->delimiter, header->line);
  try {
    rows_.next();
    adopt_header();
  } catch (const InputError& error) {
    throw InputError(fmt::format("line {}: {}", header->line, error.what()));
  }
}

void Table::adopt_header() {
  if (rows_.is_open_ended()) throw InputError("the file ends within the header; is it truncated?");
  header_ = rows_;
  meanings_.clear();
  places_.assign(columns_.size(), std::nullopt);
  for (std::size_t place = 0; place < rows_.cells().size(); ++place) {
    const std::string plain = plain_name(rows_.cells()[place]);
    for (std::size_t i = 0; i < columns_.size() && !plain.empty(); ++i) {
      if (!is_named(plain, columns_[i])) continue;
      if (has(i)) throw InputError(fmt::format("the header names '{}' twice", columns_[i].name));
      places_[i] = place;
    }
  }
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (has(i) || !columns_[i].is_required) continue;
    throw InputError(fmt::format("the header lacks the column '{}'", columns_[i].name));
  }
}

void Table::for_each_row(const ReadProgress& progress, const std::function<void()>& read) {
  ProgressTicker ticker(progress, total_bytes_);
  try {
    while (next_row()) {
      check_row();
      read();
      ++row_count_;
      ticker.tick(total_bytes_ - rows_.remaining_bytes());
    }
  } catch (const InputError& error) {
    throw InputError(fmt::format("line {}: {}", rows_.line(), error.what()));
  }
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].is_required && may_be_cut(i)) unended_column_ = columns_[i].name;
  }
}

bool Table::next_row() {
  while (rows_.next()) {
    const Cells& cells = rows_.cells();
    if (is_filler(cells)) continue;
    if (count_numbers(cells) != 0 || count_names(cells, columns_) < kFewestNames) return true;
    if (second_header_line_ == 0) second_header_line_ = rows_.line();
    adopt_header();
  }
  return false;
}

void Table::check_row() const {
  const Cells& cells = rows_.cells();
  const Cells& names = header_.cells();
  const std::size_t last = std::max_element(places_.begin(), places_.end())->value_or(0);
  if (rows_.is_open_ended() && cells.size() <= last + (cells.back().empty() ? 1 : 0)) {
    throw InputError("the file is truncated: it ends in the middle of this row");
  }
  if (cells.size() <= last) {
    throw InputError(fmt::format("the row that starts with {} has only {} of the header's {} cells",
                                 quote(cells[0]), cells.size(), last + 1));
  }
  // Only the first may go without a name: it numbers the rows.
  for (std::size_t place = 1; place < cells.size(); ++place) {
    if (cells[place].empty() || (place < names.size() && !names[place].empty())) continue;
    throw InputError(fmt::format(
        "cell {}, {}, has no column in the header; does a cell hold the delimiter without quotes?",
        place + 1, quote(cells[place])));
  }
}

std::string_view Table::text(std::size_t column) const {
  const std::size_t place = places_[column].value_or(kMaxCells);
  return place < rows_.cells().size() ? rows_.cells()[place] : std::string_view();
}

bool Table::may_be_cut(std::size_t column) const {
  return rows_.is_open_ended() && places_[column] == rows_.cells().size() - 1 &&
         !text(column).empty();
}

void Table::refuse(std::size_t column, std::string_view cause) const {
  throw InputError(fmt::format("{} {} {}", columns_[column].name, quote(text(column)), cause));
}

std::uint64_t Table::convert(std::size_t column, std::uint64_t (*parse)(std::string_view)) {
  std::string_view cell = text(column);
  if (cell.empty()) throw InputError(fmt::format("{} is empty", columns_[column].name));
  std::string settled;
  if (const auto separator = ambiguous_separator(cell)) {
    const auto [meaning, is_new] = meanings_.try_emplace({column, *separator});
    if (is_new) meaning->second = look_up_meaning(column, *separator);
    if (meaning->second) {
      settled = cell.substr(0, cell.find(*separator));
      if (meaning->second == Separator::thousands) settled += "000";
      cell = settled;
    }
  }
  try {
    return parse(cell);
  } catch (const InputError& error) {
    refuse(column, error.what());
  }
}

// Asks the column's other cells, as far as the next header. They must all agree.
std::optional<Separator> Table::look_up_meaning(std::size_t column, char separator) const {
  const std::size_t place = places_[column].value_or(0);
  std::optional<Separator> agreed;
  try {
    for (Rows rows = header_; rows.next();) {
      const Cells& cells = rows.cells();
      if (place >= cells.size() || is_filler(cells)) continue;
      if (count_numbers(cells) == 0) break;
      const auto meaning = meaning_of(separator, cells[place]);
      if (meaning && agreed && meaning != agreed) return std::nullopt;
      if (meaning) agreed = meaning;
    }
  } catch (const InputError&) {
    return agreed;  // The broken row is reported in its turn, with its own line.
  }
  return agreed;
}

std::vector<std::string> Table::warnings() const {
  std::vector<std::string> list;
  if (row_count_ == 0) list.emplace_back("the table has a header and no rows");
  if (second_header_line_ != 0) {
    list.push_back(fmt::format("the header comes again in line {}; the parts are read as one run",
                               second_header_line_));
  }
  if (!unended_column_.empty()) {
    list.push_back(fmt::format("the last row has no line end; if the file was cut, its {} is wrong",
                               unended_column_));
  }
  return list;
}

}  // namespace vmmref::table
