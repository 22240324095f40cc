// Writes a program's text form.
#include <fmt/core.h>

#include "program/declarations.h"
#include "program/words.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// A line has its words, then their suffix, its flags, its stream and its other options.
constexpr int kPlacesInLine = 5;

int place_in_line(const Field& field) {
  if (field.syntax == Field::Syntax::word) return 0;
  if (field.syntax == Field::Syntax::suffix) return 1;
  if (field.syntax == Field::Syntax::flag) return 2;
  return field.type == Field::Type::stream ? 3 : 4;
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

/// Appends the field, unless it goes without saying.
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

void print_op(const Op& op, const Program& program, std::string& text) {
  const Declaration& declared = declaration_of(op);
  text += declared.verb;
  for (int place = 0; place < kPlacesInLine; ++place) {
    for (const Field& field : declared.fields) {
      if (place_in_line(field) != place) continue;
      if (field.type == Field::Type::new_block || field.type == Field::Type::live_block) {
        text.append(" ").append(block_name(program, static_cast<BlockId>(field.get(op).value())));
      } else {
        print_field(field, op, declared.blank, text);
      }
    }
  }
  if (declared.print_rest != nullptr) declared.print_rest(op, text);
}

std::string driver_settings(const MockConfig& driver) {
  const MockConfig defaults;
  std::string text;
  if (driver.unusable_bytes != 0) text += " unusable=" + size_text(driver.unusable_bytes);
  if (driver.address_bytes != defaults.address_bytes) {
    text += " addresses=" + size_text(driver.address_bytes);
  }
  if (driver.descending_addresses) text += " descending";
  if (!driver.has_vmm) text += " no-vmm";
  return text;
}

}  // namespace

std::string block_name(const Program& program, BlockId block) {
  if (block == ~BlockId{0}) return "cycle";
  return block < program.names.size() ? program.names[block] : fmt::format("b{}", block);
}

std::string to_text(const Op& op, const Program& program) {
  std::string text;
  print_op(op, program, text);
  return text;
}

std::string to_text(const Program& program) {
  std::string text = fmt::format("{} 1\n", kProgramMagic);
  if (program.capacity_bytes) text += "capacity " + size_text(*program.capacity_bytes) + "\n";
  if (const std::string driver = driver_settings(program.driver); !driver.empty()) {
    text += "driver" + driver + "\n";
  }
  if (program.limits != Limits{}) text += "limits " + to_text(program.limits) + "\n";
  if (program.claims != Claims{}) text += "claims " + to_text(program.claims) + "\n";
  if (!program.config.empty()) text += "config " + program.config + "\n";
  for (const Op& op : program.ops) {
    print_op(op, program, text);
    text += '\n';
  }
  return text;
}

}  // namespace vmmref
