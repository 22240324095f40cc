// The text form of a subject's limits and claims.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include <charconv>

#include "program/statement.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr auto kLimitWords = std::to_array<std::pair<std::string_view, bool Limits::*>>({
    {"one-stream", &Limits::one_stream},
    {"one-device", &Limits::one_device},
    {"lifo", &Limits::lifo},
    {"sync-before-free", &Limits::sync_before_free},
    {"abort-on-oom", &Limits::abort_on_oom},
    {"strict", &Limits::strict},
    {"no-zero-size", &Limits::no_zero_size},
    {"abort-on-error", &Limits::abort_on_error},
    {"peak-omits-rollbacks", &Limits::peak_omits_rollbacks},
});

constexpr auto kClaimWords = std::to_array<std::pair<std::string_view, bool Claims::*>>({
    {"best-fit", &Claims::best_fit},
    {"deterministic", &Claims::deterministic},
    {"peers", &Claims::peers},
    {"sleep-keeps-contents", &Claims::sleep_keeps_contents},
    {"threads", &Claims::threads},
});

Statement words_in(std::string_view text) {
  std::string words(text);
  std::replace(words.begin(), words.end(), ',', ' ');
  return Statement(words);
}

template <class Flags>
Flags with_flags(Flags flags, Statement& line, const auto& table) {
  for (const auto& [word, member] : table) flags.*member |= line.flag(word);
  line.finish();
  return flags;
}

std::string flags_text(std::string text, const auto& flags, const auto& table) {
  for (const auto& [word, member] : table) {
    if (flags.*member) text.append(text.empty() ? "" : " ").append(word);
  }
  return text;
}

}  // namespace

Limits parse_limits(std::string_view text, const Limits& base) {
  Statement line = words_in(text);
  Limits limits = base;
  if (const auto bytes = line.size_option("alignment")) {
    if (!std::has_single_bit(*bytes)) throw InputError("the alignment must be a power of two");
    limits.alignment_bytes = bytes;
  }
  return with_flags(limits, line, kLimitWords);
}

std::string to_text(const Limits& limits) {
  const std::optional<Bytes> bytes = limits.alignment_bytes;
  return flags_text(bytes ? "alignment=" + size_text(*bytes) : "", limits, kLimitWords);
}

double parse_max_waste(std::string_view text) {
  constexpr double kMostWaste = 1e6;
  double ratio = 0;
  const char* last = text.data() + text.size();
  if (std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), last, ratio).ptr == last &&
      ratio >= 1 && ratio <= kMostWaste)
    return ratio;
  throw InputError("the most waste is a ratio from 1 to 1000000, such as 1.25, not " + quote(text));
}

Claims parse_claims(std::string_view text, const Claims& base) {
  Statement line = words_in(text);
  Claims claims = base;
  if (const auto ratio = line.option("max-waste")) claims.max_waste = parse_max_waste(*ratio);
  return with_flags(claims, line, kClaimWords);
}

std::string to_text(const Claims& claims) {
  const double ratio = claims.max_waste;
  return flags_text(ratio != 0 ? fmt::format("max-waste={}", ratio) : "", claims, kClaimWords);
}

}  // namespace vmmref
