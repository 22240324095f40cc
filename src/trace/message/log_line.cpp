#include "trace/message/log_line.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "vmmref/text.h"

namespace vmmref::message {
namespace {

constexpr auto kNone = std::string_view::npos;
constexpr std::size_t kLongestPrefix = 256;

bool is_digit_char(char c) { return c >= '0' && c <= '9'; }

bool is_prefix_word(std::string_view word, std::string_view after) {
  constexpr std::array<std::string_view, 13> kWords{
      "ERROR", "INFO", "WARNING", "WARN", "DEBUG", "CRITICAL", "E", "W", "I", "F", "-", "#", "|"};
  if (std::ranges::find(kWords, word) != kWords.end() || word.find_first_not_of('>') == kNone)
    return true;
  // The name of a container, or a logger's place in its source.
  if (after.starts_with("| ") || word.ends_with(']')) return word.find("Upstream") == kNone;
  if (std::ranges::none_of(word, is_digit_char)) return false;
  const bool is_time =
      word.find_first_not_of("0123456789:.,/+-TZ") == kNone && word.find_first_of(":-/") != kNone;
  const bool is_level =
      word.size() == 5 && word.find_first_of("EWIF") == 0 && parse_count(word.substr(1));
  return is_time || is_level || word.ends_with(':');
}

/// 0 if the text does not start with one.
std::size_t prefix_size(std::string_view text) {
  text = text.substr(0, kLongestPrefix);
  if (text.starts_with("[Upstream")) return 0;
  if (text.starts_with('[') || text.starts_with('(')) {
    const std::size_t end = text.find(text[0] == '[' ? ']' : ')');
    if (end == kNone || (text[0] == '(' && text.substr(0, end).find("pid=") == kNone)) return 0;
    // As mpirun --tag-output writes it.
    if (text.substr(end + 1).starts_with("<std") && text.substr(end + 1).find(">:") == 7)
      return end + 10;
    return end + (text.substr(end + 1).starts_with(':') ? 2 : 1);
  }
  const std::size_t end = text.find(' ');
  if (end == kNone) return 0;
  const std::size_t next = std::min(text.find_first_not_of(' ', end), text.size());
  return is_prefix_word(text.substr(0, end), text.substr(next)) ? end : 0;
}

std::optional<int> number_at(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && number >= 0 ? std::optional(number) : std::nullopt;
}

std::optional<int> rank_in(std::string_view prefix) {
  for (const std::string_view word : {"rank", "Rank", "RANK", "[default", "_TP"}) {
    const std::size_t at = prefix.find(word);
    if (at == kNone) continue;
    const std::size_t number = prefix.find_first_not_of(" =:_", at + word.size());
    if (const auto rank = number_at(prefix.substr(std::min(number, prefix.size())))) return rank;
  }
  if (const std::size_t tag = prefix.find("]<std"); tag != kNone)
    return number_at(prefix.substr(prefix.rfind(',', tag) + 1));
  // As srun --label writes it.
  prefix.remove_prefix(std::min(prefix.find_first_not_of(' '), prefix.size()));
  const std::size_t end = prefix.find_first_not_of("0123456789");
  return end != kNone && prefix.substr(end).starts_with(": ") ? number_at(prefix) : std::nullopt;
}

}  // namespace

LogLine split_prefix(std::string_view line) {
  std::size_t at = 0;
  for (std::size_t size = 1; size != 0 && at < kLongestPrefix; at += size) {
    at = std::min(line.find_first_not_of(" \t", at), line.size());
    size = prefix_size(line.substr(at));
  }
  if (at == 0) return {std::nullopt, line};
  const std::size_t process = line.substr(0, at).find("pid=");
  return {rank_in(line.substr(0, at)), line.substr(at),
          process == kNone ? std::nullopt : number_at(line.substr(process + 4))};
}

std::optional<LogFrame> frame_in(std::string_view body) {
  struct Form {
    std::string_view start, before_line, before_function;
  };
  static constexpr auto kForms = std::to_array<Form>({{"File \"", "\", line ", ", in "},
                                                      {"File ", ":", ", in "},
                                                      {"\u2502 ", ":", " in "},
                                                      {"Cell ", ", line ", ""}});
  for (const auto& [start, before_line, before_function] : kForms) {
    if (!body.starts_with(start)) continue;
    const std::size_t in =
        before_function.empty() ? body.size() : body.find(before_function, start.size());
    const std::size_t line = body.substr(0, in).rfind(before_line);
    if (in == kNone || line == kNone || line < start.size()) continue;
    const auto number = number_at(body.substr(line + before_line.size()));
    const std::string_view function = body.substr(in + before_function.size());
    if (number) {
      return LogFrame{
          body.substr(start.size(), line - start.size()),
          function.empty() ? "<module>" : function.substr(0, function.find_first_of(" \t(")),
          static_cast<std::uint64_t>(*number)};
    }
  }
  return std::nullopt;
}

void strip_escapes(std::string& line) {
  for (const std::string_view escape : {"\x1b[", "\\u001b["}) {
    std::size_t kept = line.find(escape);
    if (kept == kNone) continue;
    for (std::size_t at = kept; at < line.size();) {
      if (line.compare(at, escape.size(), escape) == 0) {
        at = std::min(line.find_first_not_of("0123456789;?", at + escape.size()), line.size()) + 1;
      } else {
        line[kept++] = line[at++];
      }
    }
    line.resize(kept);
  }
}

void append_packed(std::string_view text, std::string& packed) {
  static constexpr auto kPacked = [] {
    std::array<char, 256> table{};
    for (char c = '!'; c <= '~'; ++c)
      table[c] = c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c;
    for (const char c : std::string_view("\"'`*=|")) table[c] = 0;
    return table;
  }();
  std::size_t size = packed.size();
  packed.resize(size + text.size());
  for (std::size_t i = 0; i < text.size(); ++i) {
    // A line end inside a quoted string.
    if (text[i] == '\\') {
      i += i + 1 < text.size() && (text[i + 1] == 'n' || text[i + 1] == 'r') ? 1 : 0;
      continue;
    }
    packed[size] = kPacked[static_cast<unsigned char>(text[i])];
    size += packed[size] != 0 ? 1 : 0;
  }
  packed.resize(size);
}

}  // namespace vmmref::message
