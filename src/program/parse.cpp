// Reads a program's text form.
#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "program/declarations.h"
#include "program/statement.h"
#include "program/text_file.h"
#include "program/words.h"
#include "vmmref/config.h"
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
  std::ranges::transform(kCalls, names.begin(), &CallRow::name);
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

/// Takes the field from the line, if it is there, and sets it.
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

class Parser {
 public:
  explicit Parser(SettingsOf settings) : settings_(settings) {
    for (const Declaration& declared : declarations()) verbs_.push_back(declared.verb);
  }

  Program parse(std::string_view text) {
    const auto read = [this](std::string_view line, std::uint32_t number) {
      parse_line(line);
      program_.lines.resize(program_.ops.size(), number);
    };
    if (!read_lines(text, parse_magic, read))
      throw InputError("there is no program: the text has only blank lines and comments");
    return std::move(program_);
  }

 private:
  struct Named {
    LiveBlock block;
    bool freed = false;
    /// The program expects its allocation to fail, so the name is free again.
    bool doomed = false;
  };

  static void parse_magic(std::string_view text) {
    Statement line(text);
    if (lower_case(line.word("")) != kProgramMagic) {
      throw InputError("a program starts with 'vmmref-program 1', not with " + quote(text));
    }
    const std::string_view version = line.word("the format's version");
    if (version != "1") {
      throw InputError("this vmmref reads programs of version 1, not " + quote(version));
    }
    line.finish();
  }

  void parse_line(std::string_view text) {
    const std::string_view first = text.substr(0, text.find_first_of(" \t"));
    const std::string verb = lower_case(first);
    const std::string_view rest = trim_space(text.substr(first.size()));
    const bool is_setting = verb == "capacity" || verb == "config" || verb == "driver" ||
                            verb == "limits" || verb == "claims";
    if (is_setting && !program_.ops.empty()) {
      throw InputError(verb + " must come before the first operation" +
                       (verb == "capacity" ? "; to shrink the device later, use occupy" : ""));
    }
    if (verb == "config") return parse_settings(rest);
    if (verb == "limits") {
      program_.limits = parse_limits(rest, program_.limits);
      return;
    }
    if (verb == "claims") {
      program_.claims = parse_claims(rest, program_.claims);
      return;
    }
    Statement line(rest);
    if (verb == "capacity") {
      parse_capacity(line);
    } else if (verb == "driver") {
      parse_driver(line);
    } else {
      program_.ops.push_back(parse_op(verb, line));
    }
    line.finish();
  }

  void parse_settings(std::string_view text) {
    const Status status = parse_config(text).status();
    if (!status.ok() && settings_ == SettingsOf::reference) throw InputError(status.message());
    program_.config += fmt::format("{}{}", program_.config.empty() ? "" : ",", text);
  }

  static Bytes device_size(Bytes bytes) {
    if (bytes <= kMaxCapacityBytes) return bytes;
    throw InputError("a device has at most " + size_text(kMaxCapacityBytes));
  }

  void parse_capacity(Statement& line) {
    if (program_.capacity_bytes) throw InputError("capacity is given twice");
    program_.capacity_bytes = device_size(line.size("the size"));
  }

  void parse_driver(Statement& line) {
    MockConfig& driver = program_.driver;
    driver.unusable_bytes =
        device_size(line.size_option("unusable").value_or(driver.unusable_bytes));
    driver.address_bytes = line.size_option("addresses").value_or(driver.address_bytes);
    if (line.flag("descending")) driver.descending_addresses = true;
    if (line.flag("no-vmm")) driver.has_vmm = false;
  }

  Op parse_op(const std::string& verb, Statement& line) {
    const Declaration& declared = declarations()[one_of("operation", verb, verbs_)];
    Op op = declared.blank;
    Named* named = nullptr;
    for (const Field& field : declared.fields) {
      if (field.type == Field::Type::new_block) {
        field.set(op, program_.names.size());
        named = &new_block(line.word(field.name));
      } else if (field.type == Field::Type::live_block) {
        named = &live_block(line.word(field.name));
        field.set(op, named->block.alloc.block);
      } else {
        read_field(field, line, op);
      }
    }
    if (declared.read_rest != nullptr) declared.read_rest(line, op);
    if (declared.refusal != nullptr) {
      const Preceding before{named == nullptr ? nullptr : &named->block, program_.ops.size()};
      if (const std::string why = declared.refusal(op, before); !why.empty()) throw InputError(why);
    }
    if (named != nullptr) note_change(op, *named);
    if (const auto* expect = std::get_if<op::Expect>(&op)) note_expectation(*expect);
    return op;
  }

  static void note_change(const Op& op, Named& named) {
    if (const auto* alloc = std::get_if<op::Alloc>(&op)) named = {{*alloc}};
    if (std::holds_alternative<op::Free>(op)) named.freed = true;
    if (const auto* pin = std::get_if<op::Pin>(&op))
      pin->pin ? ++named.block.pins : --named.block.pins;
  }

  void note_expectation(const op::Expect& expect) {
    const auto* alloc =
        program_.ops.empty() ? nullptr : std::get_if<op::Alloc>(&program_.ops.back());
    if (alloc != nullptr && expect.outcome != op::Expect::Outcome::ok) {
      blocks_.at(program_.names[alloc->block]).doomed = true;
    }
  }

  Named& new_block(std::string_view name) {
    if (name.size() > 64 || name != printable(name) || name.find('=') != std::string::npos) {
      throw InputError(quote(name) + " cannot name a block: use up to 64 letters and digits");
    }
    const auto [entry, is_new] = blocks_.try_emplace(program_.names.emplace_back(name));
    if (!is_new && !entry->second.freed && !entry->second.doomed) {
      throw InputError("block " + quote(name) + " is still allocated");
    }
    return entry->second;
  }

  Named& live_block(std::string_view name) {
    const auto found = blocks_.find(std::string(name));
    if (found == blocks_.end()) throw InputError("no block is named " + quote(name));
    if (found->second.freed) throw InputError("block " + quote(name) + " has been freed");
    return found->second;
  }

  SettingsOf settings_;
  std::vector<std::string_view> verbs_;
  Program program_;
  std::unordered_map<std::string, Named> blocks_;
};

}  // namespace

Program parse_program(std::string_view text, SettingsOf settings) {
  return Parser(settings).parse(text);
}

}  // namespace vmmref
