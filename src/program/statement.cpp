#include "program/statement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostWords = 64;

bool starts_in_any_case(std::string_view text, std::string_view start) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return text.size() >= start.size() &&
         std::equal(start.begin(), start.end(), text.begin(),
                    [&](char a, char b) { return lower(a) == lower(b); });
}

bool same_in_any_case(std::string_view a, std::string_view b) {
  return a.size() == b.size() && starts_in_any_case(a, b);
}

}  // namespace

bool read_lines(std::string_view bytes, void (*read_first)(std::string_view line),
                const std::function<void(std::string_view line, std::uint32_t number)>& read) {
  const std::string text = normalize_text(bytes);
  bool started = false;
  std::string_view rest = text;
  for (std::uint32_t number = 1; !rest.empty(); ++number) {
    std::string_view line = take_line(rest);
    line = trim_space(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    read_at("line " + std::to_string(number),
            [&] { started ? read(line, number) : read_first(line); });
    started = true;
  }
  return started;
}

Bytes to_size(std::string_view text) {
  if (const auto bytes = parse_size(text)) return *bytes;
  throw InputError(quote(text) +
                   " is not a size; write bytes, or a number and a unit as in 1.5MiB, below 2^64");
}

std::size_t one_of(std::string_view what, std::string_view word,
                   std::span<const std::string_view> known) {
  for (std::size_t i = 0; i < known.size(); ++i) {
    if (same_in_any_case(word, known[i])) return i;
  }
  throw InputError(
      fmt::format("unknown {} {}; use one of: {}", what, quote(word), fmt::join(known, ", ")));
}

Statement::Statement(std::string_view line) {
  // Spaces around "=" do not part words.
  bool joined = false;
  for (line = trim_space(line); !line.empty(); line = trim_space(line)) {
    const std::string_view word = line.substr(0, line.find_first_of(" \t"));
    line.remove_prefix(word.size());
    if (words_.empty() || (!joined && word.front() != '=')) words_.emplace_back();
    words_.back() += word;
    joined = word.back() == '=';
    if (words_.size() > kMostWords) throw InputError("the line has too many words");
  }
  // The views that word() gives must stay valid.
  taken_.reserve(words_.size());
}

std::string_view Statement::word(std::string_view what) {
  if (words_.empty()) throw InputError(fmt::format("{} is missing", what));
  taken_.push_back(words_.front());
  words_.erase(words_.begin());
  return taken_.back();
}

std::string Statement::take_with_unit(std::size_t index, std::string_view number) {
  std::string text(number);
  if (index == words_.size()) return text;
  const auto next = words_.begin() + static_cast<std::ptrdiff_t>(index);
  const bool is_unit = lower_case(*next) == "ms" || (!parse_size(*next) && parse_size("1" + *next));
  if (is_unit) {
    text += *next;
    words_.erase(next);
  }
  return text;
}

Bytes Statement::size(std::string_view what) { return to_size(take_with_unit(0, word(what))); }

bool Statement::flag(std::string_view name) {
  known_.append(" ").append(name);
  const auto is_flag = [&](const std::string& word) { return same_in_any_case(word, name); };
  return std::erase_if(words_, is_flag) != 0;
}

bool Statement::suffix(std::string_view ending) {
  if (words_.empty() || !words_.front().ends_with(ending)) return false;
  words_.front().resize(words_.front().size() - ending.size());
  return true;
}

std::optional<std::string> Statement::option(std::string_view key, std::string_view sign) {
  const bool is_bound = sign != "=";
  if (!is_bound) known_.append(" ").append(key).append(sign);
  const auto has_key = [&](std::string_view word) {
    return starts_in_any_case(word, key) && word.substr(key.size()).starts_with(sign);
  };
  const auto found = std::find_if(words_.begin(), words_.end(), has_key);
  if (found == words_.end()) return std::nullopt;
  if (std::any_of(found + 1, words_.end(), has_key)) {
    throw InputError(fmt::format("{}{} is given twice", key, is_bound ? sign : ""));
  }
  const std::string value = found->substr(key.size() + sign.size());
  const auto index = static_cast<std::size_t>(found - words_.begin());
  words_.erase(found);
  return take_with_unit(index, value);
}

std::optional<Bytes> Statement::size_option(std::string_view key, std::string_view sign) {
  const auto text = option(key, sign);
  return text ? std::optional(to_size(*text)) : std::nullopt;
}

std::optional<std::uint64_t> Statement::count_option(std::string_view key, std::string_view sign) {
  const auto text = option(key, sign);
  if (!text) return std::nullopt;
  if (const auto count = parse_count(*text)) return count;
  throw InputError(fmt::format("{} must be a whole number from 0 to {}, not {}", key,
                               ~std::uint64_t{0}, quote(*text)));
}

void Statement::join_bounds() {
  std::vector<std::string> joined;
  for (const std::string& word : words_) {
    const std::size_t sign = word.find_first_of("<>");
    if (sign != 0 || joined.empty()) joined.emplace_back();
    joined.back() += word;
    if (sign != std::string::npos && word.compare(sign + 1, 1, "=") != 0) {
      throw InputError(fmt::format("a bound is written with {0}=, not with a bare {0} as in {1}",
                                   word[sign], quote(joined.back())));
    }
  }
  words_ = std::move(joined);
}

void Statement::finish() const {
  if (words_.empty()) return;
  throw InputError(
      fmt::format("unexpected {}; {}{}", quote(words_.front()),
                  known_.empty() ? "the line should end there" : "allowed here:", known_));
}

}  // namespace vmmref
