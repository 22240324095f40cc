// The text form of a subject's limits.
#include <algorithm>
#include <bit>

#include "program/limit_words.h"
#include "program/statement.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {

Limits parse_limits(std::string_view text, const Limits& base) {
  std::string words(text);
  std::replace(words.begin(), words.end(), ',', ' ');
  Statement line(words);
  Limits limits = base;
  if (const auto bytes = line.size_option("alignment")) {
    if (!std::has_single_bit(*bytes)) throw InputError("the alignment must be a power of two");
    limits.alignment_bytes = bytes;
  }
  for (const LimitWord& limit : kLimitWords) limits.*limit.member |= line.flag(limit.word);
  line.finish();
  return limits;
}

std::string to_text(const Limits& limits) {
  std::string text =
      limits.alignment_bytes ? "alignment=" + size_text(*limits.alignment_bytes) : "";
  for (const LimitWord& limit : kLimitWords) {
    if (limits.*limit.member) text.append(text.empty() ? "" : " ").append(limit.word);
  }
  return text;
}

}  // namespace vmmref
