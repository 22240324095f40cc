#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vmmref/driver.h"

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
  std::optional<std::string> option(std::string_view key);
  std::optional<Bytes> size_option(std::string_view key);
  std::optional<std::uint64_t> count_option(std::string_view key, std::uint64_t most);
  /// Refuses whatever has not been taken, and lists what was asked for instead.
  void finish() const;

 private:
  std::string take_with_unit(std::size_t index, std::string_view number);

  std::vector<std::string> words_;
  std::vector<std::string> taken_;
  std::string known_;
};

}  // namespace vmmref
