// The text form of a subject's limits.
#include <algorithm>
#include <array>
#include <bit>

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
});

}  // namespace

Limits parse_limits(std::string_view text, const Limits& base) {
  std::string words(text);
  std::replace(words.begin(), words.end(), ',', ' ');
  Statement line(words);
  Limits limits = base;
  if (const auto bytes = line.size_option("alignment")) {
    if (!std::has_single_bit(*bytes)) throw InputError("the alignment must be a power of two");
    limits.alignment_bytes = bytes;
  }
  for (const auto& [word, member] : kLimitWords) limits.*member |= line.flag(word);
  line.finish();
  return limits;
}

std::string to_text(const Limits& limits) {
  std::string text =
      limits.alignment_bytes ? "alignment=" + size_text(*limits.alignment_bytes) : "";
  for (const auto& [word, member] : kLimitWords) {
    if (limits.*member) text.append(text.empty() ? "" : " ").append(word);
  }
  return text;
}

}  // namespace vmmref
