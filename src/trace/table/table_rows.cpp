#include "trace/table/table_rows.h"

#include <fmt/core.h>

#include <algorithm>

#include "program/text_file.h"
#include "vmmref/program.h"

namespace vmmref::table {

bool Rows::next() {
  if (rest_.empty()) return false;
  line_ = next_line_++;
  split(rest_);
  const bool has_line_end = !rest_.empty();
  if (has_line_end) rest_.remove_prefix(1);

  // A spreadsheet that expected another delimiter has kept the whole row in one quoted cell.
  if (cells_.size() == 1 && cells_[0].find(delimiter_) != std::string_view::npos &&
      cells_[0].find_first_of("\"\n") == std::string_view::npos) {
    std::string_view inside = cells_[0];
    split(inside);
    is_open_ended_ = false;
  }
  if (has_line_end) is_open_ended_ = false;
  return true;
}

// Stops at the row's line end.
void Rows::split(std::string_view& text) {
  cells_.clear();
  while (true) {
    if (cells_.size() == kMaxCells) {
      throw InputError(fmt::format("the row has more than {} cells, the limit", kMaxCells));
    }
    cells_.push_back(take_cell(text));
    if (text.empty() || text[0] == '\n') return;
    if (delimiter_ != ' ') text.remove_prefix(1);
  }
}

std::string_view Rows::take_cell(std::string_view& text) {
  skip_padding(text);
  // ="..." and a leading apostrophe both tell a spreadsheet that a cell is text.
  if (text.starts_with("=\"")) text.remove_prefix(1);
  is_open_ended_ = !text.starts_with('"');
  if (!is_open_ended_) return take_quoted(text);

  std::size_t size = 0;
  while (size < text.size() && !ends_cell(text[size])) ++size;
  std::string_view cell = text.substr(0, size);
  text.remove_prefix(size);
  if (delimiter_ == ' ') skip_padding(text);
  while (!cell.empty() && is_padding(cell.back())) cell.remove_suffix(1);
  if (!cell.starts_with('\'')) return cell;
  cell.remove_prefix(1);
  if (cell.ends_with('\'')) cell.remove_suffix(1);
  return cell;
}

std::string_view Rows::take_quoted(std::string_view& text) {
  std::size_t end = text.find('"', 1);
  while (end != std::string_view::npos && text.substr(end).starts_with("\"\"")) {
    end = text.find('"', end + 2);
  }
  if (end == std::string_view::npos) {
    throw InputError("a quote is never closed; is the file truncated?");
  }
  const std::string_view cell = text.substr(1, end - 1);
  next_line_ += static_cast<std::size_t>(std::count(cell.begin(), cell.end(), '\n'));
  text.remove_prefix(end + 1);
  const bool is_ended = text.empty() || ends_cell(text[0]);
  skip_padding(text);
  if (!is_ended && !text.empty() && !ends_cell(text[0])) {
    throw InputError("a cell goes on after its closing quote");
  }
  return trim_space(cell);
}

void Rows::skip_padding(std::string_view& text) const {
  while (!text.empty() && is_padding(text[0])) text.remove_prefix(1);
}

}  // namespace vmmref::table
