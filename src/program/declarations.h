// How an operation is declared. Its text, its binary form, its shrinking and its generation all
// follow from its row in declarations.cpp.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "program/operations.h"
#include "vmmref/program.h"

namespace vmmref {

class Statement;

struct Field {
  /// Any field, as a number. Unset only for one that is optional.
  using Value = std::optional<std::uint64_t>;

  /// Where it is in its operation.
  struct Member {
    Value (*get)(const Op&) = nullptr;
    void (*set)(Op&, Value) = nullptr;
    bool optional = false;
  };

  enum class Type : std::uint8_t {
    new_block,
    live_block,
    size,
    /// Read as a size, and printed in bytes.
    offset,
    count,
    milliseconds,
    flag,
    device,
    /// One that is not the operation's own.
    other_device,
    stream,
    pool,
    call,
    error,
  };

  enum class Syntax : std::uint8_t {
    /// The next word of the line. The name says what is missing, if it is.
    word,
    /// The name, at the end of the next word.
    suffix,
    /// The name alone, anywhere after the words.
    flag,
    /// NAME=VALUE, anywhere after the words. Without it the field is as in the blank operation.
    option,
  };

  enum class Shrink : std::uint8_t {
    never,
    /// To what the blank operation has.
    reset,
    /// To smaller and rounder sizes.
    round,
    /// To 1, or by 1.
    step,
    /// To 1, or by a half, a quarter, and so on.
    halve,
  };

  Member member{};
  Type type = Type::count;
  Syntax syntax = Syntax::option;
  std::string_view name{};
  Shrink shrink = Shrink::reset;
  std::uint64_t least = 0;
  std::uint64_t most = ~std::uint64_t{0};
  /// How many values from `least` on make good tests. Each takes one byte in the binary form.
  std::uint64_t usual = 2;
  /// A flag is set, or an optional field is given, by one random byte in this many.
  unsigned one_in = 2;
  bool always_printed = false;
  /// What a wrong number is told, if not just the range.
  std::string rule{};
  /// Whether the fields before it leave room for it. Null if they always do.
  bool (*applies)(const Op&) = nullptr;

  Value get(const Op& op) const { return member.get(op); }
  void set(Op& op, Value value) const { member.set(op, value); }
  bool applies_to(const Op& op) const { return applies == nullptr || applies(op); }
  bool is_device() const { return type == Type::device || type == Type::other_device; }
};

/// An operation's part in generated programs.
struct Share {
  /// How many programs have it at all.
  enum Programs : std::uint8_t {
    none,
    all,
    two_thirds,
    half,
    third,
    sixth,
    those_with_faults,
    /// Those that have an earlier operation with the same need.
    along
  };
  Programs programs = none;
  std::uint64_t weight = 0;
  /// For a library that lacks the function which the operation needs.
  std::uint64_t weight_if_lacking = 0;
};

/// A block that is live in a program's text.
struct LiveBlock {
  op::Alloc alloc;
  std::uint64_t pins = 0;
};

/// What comes before an operation in its program.
struct Preceding {
  /// The block that it names, if it has a live_block field.
  const LiveBlock* block = nullptr;
  std::size_t operations = 0;
};

/// What the application may be in the middle of, as bits. It leaves out what it may not do then.
inline constexpr unsigned kInCapture = 1;
inline constexpr unsigned kInSleep = 2;
/// An operation without this waits for those of other threads to end.
inline constexpr unsigned kBesideOthers = 4;

struct Declaration {
  /// In the binary form; `expect`, `configure` and those about threads have none. Stored inputs
  /// depend on the code, and on the fields' order, ranges and odds. A new operation takes the next
  /// number.
  std::optional<std::uint8_t> code{};
  std::string_view verb{};
  /// With every field at its default. Verbs that share a struct differ in its `action`.
  Op blank{};
  /// In the order in which they are read.
  std::vector<Field> fields{};
  Share for_reference{};
  Share for_library{};
  Need need{};
  /// When else it happens.
  unsigned during = 0;
  /// Why it may not stand here, or nothing if it may.
  std::string (*refusal)(const Op&, const Preceding&) = nullptr;
  /// For text that is not a field.
  void (*read_rest)(Statement&, Op&) = nullptr;
  void (*print_rest)(const Op&, std::string&) = nullptr;

  /// The first of this type, or null.
  const Field* field(Field::Type type) const;
};

/// In the order that messages list them.
std::span<const Declaration> declarations();
const Declaration& declaration_of(const Op& op);
/// By code. Null for a code that is not in use.
std::span<const Declaration* const> declarations_by_code();

}  // namespace vmmref
