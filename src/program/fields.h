// The kinds of field that operations are declared with.
#pragma once

#include <type_traits>

#include "program/declarations.h"

namespace vmmref::fields {

using Member = Field::Member;
using Shrink = Field::Shrink;
using Syntax = Field::Syntax;
using Type = Field::Type;
using Value = Field::Value;

template <class T>
Value to_value(T held) {
  return static_cast<std::uint64_t>(held);
}
template <class T>
Value to_value(std::optional<T> held) {
  return held ? to_value(*held) : std::nullopt;
}
template <class T>
void assign(T& held, Value value) {
  held = static_cast<T>(value.value_or(0));
}
template <class T>
void assign(std::optional<T>& held, Value value) {
  held = value ? std::optional(static_cast<T>(*value)) : std::nullopt;
}

template <auto kPointer, class Struct, class T>
constexpr Member member_at(T Struct::* /*pointer*/) {
  return {[](const Op& op) { return to_value(std::get<Struct>(op).*kPointer); },
          [](Op& op, Value value) { assign(std::get<Struct>(op).*kPointer, value); },
          !std::is_scalar_v<T>};
}

/// As in at<&op::Alloc::bytes>.
template <auto kPointer>
inline constexpr Member at = member_at<kPointer>(kPointer);

inline Field block(Member member, Type type = Type::live_block) {
  return {member, type, Syntax::word, "the block's name", Shrink::never};
}

inline Field size(Member member, std::string_view what = "the size") {
  return {member, Type::size, Syntax::word, what, Shrink::round};
}

inline Field flag(Member member, std::string_view word) {
  return {member, Type::flag, Syntax::flag, word};
}

inline Field device(Member member) {
  return {.member = member, .type = Type::device, .name = "device", .most = kMaxDevices - 1};
}

inline Field stream(Member member, bool always_printed = false) {
  return {.member = member,
          .type = Type::stream,
          .name = "stream",
          .most = kMaxStreams - 1,
          .usual = 4,
          .always_printed = always_printed};
}

inline Field pool(Member member) {
  return {.member = member, .type = Type::pool, .name = "pool", .most = kMaxPools, .usual = 3};
}

/// A pool that the operation cannot do without.
inline Field pool_number(Member member) {
  return {.member = member,
          .type = Type::pool,
          .syntax = Syntax::word,
          .name = "the pool's number",
          .shrink = Shrink::never,
          .least = 1,
          .most = kMaxPools,
          .rule = "pools are numbered from 1 to " + std::to_string(kMaxPools)};
}

/// The rows of further_declarations.cpp.
std::vector<Declaration> declare_further();

}  // namespace vmmref::fields
