#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "vmmref/program.h"

namespace vmmref {

/// One line of a program, taken apart piece by piece: words in order, and key=value options in any.
/// Every function throws InputError, without the line's number, for what it cannot use.
class Statement {
 public:
  /// The line has no comment.
  explicit Statement(std::string_view line);

  /// `what` says what is missing, if it is.
  std::string_view word(std::string_view what);
  /// Also reads a number and its unit when they are two words.
  Bytes size(std::string_view what);
  /// Whether the word is among those left, in any letter case.
  bool flag(std::string_view name);
  /// Whether the next word ends in this, which is then taken off it.
  bool suffix(std::string_view ending);
  std::optional<std::string> option(std::string_view key, std::string_view sign = "=");
  std::optional<Bytes> size_option(std::string_view key, std::string_view sign = "=");
  std::optional<std::uint64_t> count_option(std::string_view key, std::string_view sign);
  /// Lets the options that are left have "<=" or ">=" as their sign. Refuses a bare "<" or ">".
  void join_bounds();
  /// Refuses whatever has not been taken, and lists what was asked for instead.
  void finish() const;

 private:
  std::string take_with_unit(std::size_t index, std::string_view number);

  std::vector<std::string> words_;
  std::vector<std::string> taken_;
  std::string known_;
};

/// Runs `read`, and puts `place` before the message of an InputError that it throws.
auto read_at(std::string_view place, const auto& read) try {
  return read();
} catch (const InputError& error) {
  throw InputError(std::string(place) + ": " + error.what());
}

/// Gives each line of a text file that is not blank, without its comment, to `read`; but the first
/// to `read_first`. An InputError gets the line's number. False if there is no such line.
bool read_lines(std::string_view bytes, void (*read_first)(std::string_view line),
                const std::function<void(std::string_view line, std::uint32_t number)>& read);

/// Throws InputError if the text is not a size.
Bytes to_size(std::string_view text);
/// Which of `known` the word is, in any letter case. Throws InputError, which lists them.
std::size_t one_of(std::string_view what, std::string_view word,
                   std::span<const std::string_view> known);

}  // namespace vmmref
