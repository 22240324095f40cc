#include "program/binary/binary.h"

#include <algorithm>

#include "program/binary/wire.h"
#include "program/settings.h"

namespace vmmref {
namespace {

using wire::Reader;
using wire::Writer;

/// No writer of the unmarked layout starts with this first byte.
constexpr std::string_view kMarkerText = "vmmref-binary";

/// How many codes of each kind an input's writer knew. Bytes pick only among those, so a code that
/// is added later changes no stored input.
struct KnownCodes {
  unsigned operations = 0;
  unsigned calls = 0;
};

KnownCodes our_codes() {
  KnownCodes known{static_cast<unsigned>(declarations_by_code().size())};
  for (const CallRow& row : kCalls) known.calls = std::max(known.calls, row.code + 1U);
  return known;
}

/// An operation's first byte is this plus its code. Lower bytes are all allocs and frees, which a
/// random program needs most.
constexpr unsigned kFirstCode = 0x80;

bool read_choice(Reader& in, unsigned one_in) { return in.byte() % one_in == 1; }

std::uint64_t read_value(Reader& in, const Field& field, const LiveBlocks& live,
                         const KnownCodes& known) {
  const auto from_least = [&](std::uint64_t above) {
    return field.least + std::min(above, field.most - field.least);
  };
  switch (field.type) {
    case Field::Type::new_block:
      return live.next_id();
    case Field::Type::live_block:
      return wire::read_block(in, live);
    case Field::Type::size:
      return in.size();
    case Field::Type::flag:
      return read_choice(in, field.one_in) ? 1 : 0;
    case Field::Type::call:
      return static_cast<std::uint64_t>(
          wire::call_with_code(in.byte() % std::max(known.calls, 1U)));
    case Field::Type::error: {
      const std::uint64_t code = in.number(wire::kShortErrors);
      return code < wire::kShortErrors ? static_cast<std::uint64_t>(kTrialCodes.at(code))
                                       : from_least(code - wire::kShortErrors);
    }
    default:
      return from_least(in.number(field.usual));
  }
}

void write_value(Writer& out, const Field& field, std::uint64_t value, const LiveBlocks& live) {
  switch (field.type) {
    case Field::Type::new_block:
      return;
    case Field::Type::live_block:
      return out.number(live.index_of(static_cast<BlockId>(value)), live.size());
    case Field::Type::size:
      return out.size(value);
    case Field::Type::flag:
      return out.byte(value);
    case Field::Type::call:
      return out.byte(row_of(static_cast<Call>(value)).code);
    case Field::Type::error:
      for (std::size_t code = 0; code < wire::kShortErrors; ++code) {
        if (kTrialCodes.at(code) == static_cast<Result>(value)) return out.byte(code);
      }
      return out.whole(value - field.least + wire::kShortErrors);
    default:
      return out.number(value - field.least, field.usual);
  }
}

const Declaration* read_verb(Reader& in, const KnownCodes& known) {
  const unsigned byte = in.byte();
  if (byte < kFirstCode) return &declaration_of(byte % 8 < 5 ? Op(op::Alloc{}) : Op(op::Free{}));
  return declarations_by_code()[(byte - kFirstCode) % std::max(known.operations, 1U)];
}

Op read_fields(Reader& in, const Declaration& declared, const LiveBlocks& live,
               const KnownCodes& known) {
  Op op = declared.blank;
  for (const Field& field : declared.fields) {
    // A field that is left out still takes its bytes, so that the rest stay where they are.
    const bool given = !field.member.optional || read_choice(in, field.one_in);
    const std::uint64_t value = read_value(in, field, live, known);
    if (given && field.applies_to(op)) field.set(op, value);
  }
  return op;
}

void write_operation(Writer& out, const Op& op, const LiveBlocks& live) {
  const Declaration& declared = declaration_of(op);
  out.byte(kFirstCode + declared.code.value());
  for (const Field& field : declared.fields) {
    const Field::Value value = field.get(op);
    if (field.member.optional) out.byte(value ? 1 : 0);
    write_value(out, field, value.value_or(field.least), live);
  }
}

}  // namespace

std::string binary_marker() {
  const KnownCodes known = our_codes();
  Writer out{std::string(kMarkerText)};
  out.byte(known.operations);
  out.byte(known.calls);
  return out.bytes;
}

Program from_binary(std::string_view bytes) {
  if (!bytes.starts_with(kMarkerText)) return wire::read_unmarked(bytes);
  Reader in(bytes.substr(kMarkerText.size()));
  const KnownCodes known{in.byte(), in.byte()};
  const KnownCodes ours = our_codes();
  if (known.operations > ours.operations || known.calls > ours.calls) return {};

  Program program = wire::read_header(in);
  for (LiveBlocks live; !in.done();) {
    if (const Declaration* declared = read_verb(in, known))
      live.append(read_fields(in, *declared, live, known), program);
  }
  return program;
}

std::string to_binary(const Program& program) {
  Writer out{binary_marker()};
  wire::write_header(out, program);
  LiveBlocks live;
  for (const Op& op : without_expectations(program).ops) {
    if (!declaration_of(op).code) continue;
    write_operation(out, op, live);
    live.apply(op);
  }
  return out.bytes;
}

}  // namespace vmmref
