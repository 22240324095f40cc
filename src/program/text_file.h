// Text files as editors and spreadsheets save them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace vmmref {

/// As UTF-8 with "\n" line ends and plain spaces. Takes UTF-16 if it has a byte-order mark, drops
/// such marks, and reads CRLF and a lone CR as line ends.
std::string normalize_text(std::string_view bytes);

/// Adds a line to a file's bytes, in their encoding and with their line ends. In UTF-16, anything
/// but ASCII becomes a question mark.
void append_line(std::string& bytes, std::string_view line);

/// Removes the first line from `text` and returns it without its "\n".
std::string_view take_line(std::string_view& text);

std::string_view trim_space(std::string_view text);

/// As in "1 block" and "2 blocks".
std::string counted(std::uint64_t count, std::string_view noun, std::string_view ending = "s");

}  // namespace vmmref
