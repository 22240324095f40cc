#include "trace/table/table_numbers.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "program/text_file.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref::table {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::size_t kNowhere = std::string_view::npos;
constexpr const char* kLostDigits =
    "has lost digits; use the original file, or have the spreadsheet treat the column as text";

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of(kDigits) == kNowhere;
}

bool is_zeros(std::string_view text) { return text.find_first_not_of('0') == kNowhere; }

/// The digits of "1024" or "1,048,576". Groups of two are India's.
std::optional<std::string> ungrouped(std::string_view text) {
  if (is_digits(text)) return std::string(text);
  const std::size_t first = text.find_first_of(",. '_");
  if (first == 0 || first > 3 || text[0] == '0') return std::nullopt;
  const char separator = text[first];
  std::string digits(text.substr(0, first));
  for (text.remove_prefix(first); !text.empty();) {
    const std::string_view group = text.substr(1, text.find(separator, 1) - 1);
    text.remove_prefix(1 + group.size());
    if (group.size() != 3 && (group.size() != 2 || text.empty())) return std::nullopt;
    digits += group;
  }
  return is_digits(digits) ? std::optional(digits) : std::nullopt;
}

/// The digits of "1024.0" or "1.024,00".
std::optional<std::string> without_decimals(std::string_view text) {
  const std::size_t point = text.find_last_of(".,");
  if (point == kNowhere || text.find(text[point]) != point) return std::nullopt;
  if (!is_zeros(text.substr(point + 1))) return std::nullopt;
  return ungrouped(text.substr(0, point));
}

struct Scientific {
  std::string digits;
  /// How many places the value has before its point.
  std::uint64_t places;
};

std::optional<Scientific> scientific(std::string_view text) {
  const std::size_t letter = text.find_first_of("eE");
  if (letter == kNowhere) return std::nullopt;
  std::string digits(text.substr(0, letter));
  text.remove_prefix(letter + 1);
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto exponent = parse_count(text);
  const std::size_t point = std::min(digits.find_first_of(".,"), digits.size());
  digits.erase(point, 1);
  if (!exponent || text.size() > 3 || !is_digits(digits)) return std::nullopt;
  return Scientific{digits, point + *exponent};
}

std::optional<std::string> digits_of(std::string_view cell) {
  if (ambiguous_separator(cell)) {
    throw InputError("could have thousands or decimals; write it without a separator");
  }
  if (auto digits = ungrouped(cell)) return digits;
  if (auto digits = without_decimals(cell)) return digits;
  const auto number = scientific(cell);
  if (!number) return std::nullopt;
  if (number->places > number->digits.size()) throw InputError(kLostDigits);
  if (!is_zeros(std::string_view(number->digits).substr(number->places))) return std::nullopt;
  return number->digits.substr(0, number->places);
}

std::optional<std::uint64_t> from_hex(std::string_view digits) {
  std::uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, 16);
  return error == std::errc{} && stop == end ? std::optional(value) : std::nullopt;
}

/// "1.5" of a unit.
Bytes fractional_bytes(std::string number, Bytes unit_bytes) {
  const std::size_t point = number.find_first_of(".,");
  if (number[point] == ',' && number.size() == point + 4) {
    throw InputError("could have thousands or decimals; write it in bytes");
  }
  number[point] = '.';
  // From the last digit up, a remainder at any step means a fraction of a byte.
  Bytes fraction = 0;
  const auto whole = parse_count(std::string_view(number).substr(0, point));
  if (!whole || *whole >= ~Bytes{0} / unit_bytes || !is_digits(number.substr(point + 1))) {
    throw InputError("is not a size");
  }
  for (std::size_t i = number.size() - 1; i > point; --i) {
    fraction += static_cast<Bytes>(number[i] - '0') * unit_bytes;
    if (fraction % 10 != 0) throw InputError("is rounded: it is not a whole number of bytes");
    fraction /= 10;
  }
  return *whole * unit_bytes + fraction;
}

}  // namespace

std::optional<char> ambiguous_separator(std::string_view cell) {
  if (!cell.ends_with(".000") && !cell.ends_with(",000")) return std::nullopt;
  const std::string_view head = cell.substr(0, cell.size() - 4);
  if (!is_digits(head) || head.size() > 3 || head[0] == '0') return std::nullopt;
  return cell[head.size()];
}

std::optional<Separator> meaning_of(char separator, std::string_view cell) {
  if (cell.find(separator) == kNowhere || ambiguous_separator(cell)) return std::nullopt;
  if (ungrouped(cell)) return Separator::thousands;
  if (!without_decimals(cell)) return std::nullopt;
  return cell[cell.find_last_of(".,")] == separator ? Separator::decimal : Separator::thousands;
}

bool has_lost_digits(std::string_view cell) {
  const auto number = scientific(cell);
  return number && number->places > number->digits.size();
}

std::uint64_t whole_number(std::string_view cell) {
  if (const auto plain = parse_count(cell)) return *plain;
  if (cell.starts_with('+')) cell.remove_prefix(1);
  const auto digits = digits_of(cell);
  if (!digits || digits->empty()) throw InputError("is not a whole number");
  const auto value = parse_count(*digits);
  if (!value) throw InputError("does not fit in 64 bits");
  return *value;
}

std::uint64_t byte_count(std::string_view cell) {
  const std::size_t unit_start = cell.find_last_of(kDigits) + 1;
  if (unit_start == cell.size() || cell.ends_with('.')) return whole_number(cell);
  const std::string_view number = cell.substr(0, unit_start);
  const auto unit_bytes = parse_size("1 " + std::string(trim_space(cell.substr(unit_start))));
  if (!unit_bytes || number.empty()) throw InputError("is not a size");
  if (*unit_bytes > 1 && number.find_first_of(".,") != kNowhere) {
    return fractional_bytes(std::string(number), *unit_bytes);
  }
  const std::uint64_t count = whole_number(number);
  if (count > ~Bytes{0} / *unit_bytes) throw InputError("does not fit in 64 bits");
  return count * *unit_bytes;
}

std::uint64_t pointer_value(std::string_view cell) {
  const bool has_prefix = cell.starts_with("0x") || cell.starts_with("0X");
  if (const auto value = from_hex(cell.substr(has_prefix ? 2 : 0))) return *value;
  if (const std::string word = lower_case(cell); word == "(nil)" || word == "nil") return 0;
  // Even with all its digits, 1.00E+02 may have been "100" or "1e2".
  if (scientific(cell)) throw InputError(kLostDigits);
  // Without "0x" or letters, a spreadsheet formats it like any number.
  const auto digits = digits_of(cell);
  if (const auto value = digits ? from_hex(*digits) : std::nullopt) return *value;
  throw InputError("is not a hexadecimal number of up to 64 bits");
}

}  // namespace vmmref::table
