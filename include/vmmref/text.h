// Sizes as people write them, and other people's text made safe to print.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "vmmref/driver.h"

namespace vmmref {

/// Digits and nothing else, within 64 bits.
std::optional<std::uint64_t> parse_count(std::string_view text);

/// Bytes, or a number with a unit in any letter case: "4096", "1.5MiB", "512M", "8 mb". Every unit
/// is a power of 1024. A fraction of a byte is dropped.
std::optional<Bytes> parse_size(std::string_view text);

/// Exact, and short where that is possible: "3MiB", "1.5MiB", "1000". parse_size reads it back.
std::string size_text(Bytes bytes);

/// For reading only: "1.14 GiB".
std::string rounded_size_text(Bytes bytes);

/// With every control character and every byte that is not UTF-8 written as \xNN.
std::string printable(std::string_view text);

/// printable(), cut to a length that suits a message, and in quotes.
std::string quote(std::string_view text);

std::string lower_case(std::string_view text);

}  // namespace vmmref
