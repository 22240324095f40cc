// The words of the text form that stand for enumerators, each list in the order of its enum.
#pragma once

#include <array>
#include <string_view>

#include "vmmref/program.h"

namespace vmmref {

class Statement;

inline constexpr std::string_view kProgramMagic = "vmmref-program";
inline constexpr std::array<std::string_view, 5> kOutcomeWords{"ok", "oom", "error", "lost",
                                                               "violation"};
inline constexpr std::array<std::string_view, 14> kFigureWords{
    "requested",     "allocated",   "reserved", "peak_requested", "peak_allocated",
    "peak_reserved", "total_free",  "max_free", "offset",         "growths",
    "remaps",        "compactions", "retries",  "waited_ms"};
inline constexpr std::array<std::string_view, 3> kRelationWords{"=", "<=", ">="};

template <std::size_t N, class Enum>
std::string_view word_for(const std::array<std::string_view, N>& words, Enum value) {
  return words.at(static_cast<std::size_t>(value));
}

inline bool is_size(op::Expect::Figure figure) {
  using enum op::Expect::Figure;
  return figure != growths && figure != remaps && figure != compactions && figure != retries &&
         figure != waited_ms;
}

/// The text of an `expect` line, after its verb.
void read_expect(Statement& line, Op& op);
void print_expect(const Op& op, std::string& text);

}  // namespace vmmref
