#include "program/statement.h"

#include <fmt/core.h>

#include <algorithm>

#include "program/text_file.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostWords = 64;

Bytes to_size(const std::string& text) {
  if (const auto bytes = parse_size(text)) return *bytes;
  throw InputError(quote(text) +
                   " is not a size; write bytes, or a number and a unit as in 1.5MiB, below 2^64");
}

}  // namespace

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
  known_ += fmt::format(" {}", name);
  return std::erase_if(words_, [&](const std::string& word) { return lower_case(word) == name; }) !=
         0;
}

std::optional<std::string> Statement::option(std::string_view key) {
  const std::string prefix = fmt::format("{}=", key);
  known_ += " " + prefix;
  const auto has_key = [&](const std::string& word) {
    return lower_case(word).starts_with(prefix);
  };
  const auto found = std::find_if(words_.begin(), words_.end(), has_key);
  if (found == words_.end()) return std::nullopt;
  if (std::any_of(found + 1, words_.end(), has_key)) {
    throw InputError(fmt::format("{} is given twice", key));
  }
  const std::string value = found->substr(prefix.size());
  const auto index = static_cast<std::size_t>(found - words_.begin());
  words_.erase(found);
  return take_with_unit(index, value);
}

std::optional<Bytes> Statement::size_option(std::string_view key) {
  const auto text = option(key);
  return text ? std::optional(to_size(*text)) : std::nullopt;
}

std::optional<std::uint64_t> Statement::count_option(std::string_view key, std::uint64_t most) {
  const auto text = option(key);
  if (!text) return std::nullopt;
  const auto count = parse_count(*text);
  if (count && *count <= most) return count;
  throw InputError(
      fmt::format("{} must be a whole number from 0 to {}, not {}", key, most, quote(*text)));
}

void Statement::finish() const {
  if (words_.empty()) return;
  throw InputError(
      fmt::format("unexpected {}; {}{}", quote(words_.front()),
                  known_.empty() ? "the line should end there" : "allowed here:", known_));
}

}  // namespace vmmref
