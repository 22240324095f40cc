// Builds pickles for tests, and catches what reading them throws.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "vmmref/program.h"

namespace vmmref::test {

/// The instructions that leave one value on the stack.
struct Pickled {
  std::string code;

  Pickled(std::uint64_t number) : code("\x8a\x09" + bytes_of(number, 8) + '\0') {}
  Pickled(int number) : code("J" + bytes_of(static_cast<std::uint32_t>(number), 4)) {}
  Pickled(const char* text) : code("X" + bytes_of(std::string_view(text).size(), 4) + text) {}

  static Pickled raw(std::string instructions) {
    Pickled value(0);
    value.code = std::move(instructions);
    return value;
  }

  static std::string bytes_of(std::uint64_t number, int width) {
    std::string bytes;
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
    return bytes;
  }
};

inline Pickled list(const std::vector<Pickled>& items) {
  std::string code = "](";
  for (const Pickled& item : items) code += item.code;
  return Pickled::raw(code + "e");
}

inline Pickled dict(const std::vector<std::pair<const char*, Pickled>>& entries) {
  std::string code = "}(";
  for (const auto& [key, value] : entries) code += Pickled(key).code + value.code;
  return Pickled::raw(code + "u");
}

inline Pickled stored(const Pickled& value, std::uint8_t slot) {
  return Pickled::raw(value.code + 'q' + static_cast<char>(slot));
}

inline Pickled recalled(std::uint8_t slot) { return Pickled::raw({'h', static_cast<char>(slot)}); }

inline std::string dumps(const Pickled& value) { return "\x80\x04" + value.code + "."; }

/// Succeeds if `action` throws an InputError whose message contains `cause`.
template <class Action>
testing::AssertionResult is_refused(Action&& action, std::string_view cause) {
  try {
    action();
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find(cause) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "expected '" << cause << "' in: " << error.what();
  }
  return testing::AssertionFailure() << "accepted; expected '" << cause << "'";
}

}  // namespace vmmref::test
