#include "program/field_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "vmmref/text.h"

namespace vmmref {
namespace {

std::uint64_t in_range(const Field& field, Field::Value number, std::string_view text) {
  if (number && *number >= field.least && *number <= field.most) return *number;
  const std::string range =
      fmt::format("{} must be a whole number from {} to {}", field.name, field.least, field.most);
  throw InputError(fmt::format("{}, not {}", field.rule.empty() ? range : field.rule, quote(text)));
}

Field::Value parse_milliseconds(std::string_view text) {
  if (!lower_case(text).ends_with("ms")) return std::nullopt;
  return parse_count(text.substr(0, text.size() - 2));
}

Call parse_call(std::string_view text) {
  std::array<std::string_view, kCalls.size()> names;
  std::transform(kCalls.begin(), kCalls.end(), names.begin(),
                 [](const CallRow& row) { return row.name; });
  return kCalls.at(one_of("driver call", text, names)).call;
}

Result parse_error(const Field& field, std::string_view text) {
  const auto number = parse_count(text);
  const auto code =
      number && *number <= field.most ? static_cast<Result>(*number) : result_named(text);
  if (code && *code != Result::success) return *code;
  throw InputError(quote(text) +
                   " is not an error code; write its number, or a name such as CUDA_ERROR_UNKNOWN");
}

bool is_in_bytes(const Field& field) {
  return field.type == Field::Type::size || field.type == Field::Type::offset;
}

std::uint64_t parse_value(const Field& field, std::string_view text) {
  if (is_in_bytes(field)) return to_size(text);
  switch (field.type) {
    case Field::Type::milliseconds:
      return in_range(field, parse_milliseconds(text), text);
    case Field::Type::call:
      return static_cast<std::uint64_t>(parse_call(text));
    case Field::Type::error:
      return static_cast<std::uint64_t>(parse_error(field, text));
    default:
      return in_range(field, parse_count(text), text);
  }
}

std::string value_text(const Field& field, std::uint64_t value) {
  switch (field.type) {
    case Field::Type::size:
      return size_text(value);
    case Field::Type::milliseconds:
      return std::to_string(value) + "ms";
    case Field::Type::call:
      return std::string(name_of(static_cast<Call>(value)));
    case Field::Type::error: {
      const std::string name = name_of(static_cast<Result>(value));
      return result_named(name) ? name : std::to_string(value);
    }
    default:
      return std::to_string(value);
  }
}

}  // namespace

void read_field(const Field& field, Statement& line, Op& op) {
  if (!field.applies_to(op)) return;
  switch (field.syntax) {
    case Field::Syntax::word:
      return field.set(op, is_in_bytes(field) ? line.size(field.name)
                                              : parse_value(field, line.word(field.name)));
    case Field::Syntax::suffix:
      return field.set(op, line.suffix(field.name) ? 1 : 0);
    case Field::Syntax::flag:
      return field.set(op, line.flag(field.name) ? 1 : 0);
    case Field::Syntax::option:
      if (const auto text = line.option(field.name)) field.set(op, parse_value(field, *text));
  }
}

void print_field(const Field& field, const Op& op, const Op& blank, std::string& text) {
  const Field::Value value = field.get(op);
  if (!value) return;
  if (field.syntax == Field::Syntax::word) {
    text.append(" ").append(value_text(field, *value));
  } else if (field.always_printed || value != field.get(blank)) {
    text.append(field.syntax == Field::Syntax::suffix ? "" : " ").append(field.name);
    if (field.syntax == Field::Syntax::option) text.append("=").append(value_text(field, *value));
  }
}

}  // namespace vmmref
