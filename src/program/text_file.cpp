#include "program/text_file.h"

#include <algorithm>
#include <array>
#include <utility>

namespace vmmref {
namespace {

/// Our formats give no meaning to characters outside the Basic Multilingual Plane, so each half of
/// a surrogate pair simply becomes U+FFFD.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string text;
  for (; bytes.size() >= 2; bytes.remove_prefix(2)) {
    const auto byte = [&](bool second) {
      return static_cast<unsigned char>(bytes[second ? 1 : 0]);
    };
    unsigned code = byte(big_endian) | static_cast<unsigned>(byte(!big_endian)) << 8;
    if (code >> 11 == 0x1b) code = 0xfffd;
    if (code >= 0x800) {
      text += static_cast<char>(0xe0 | code >> 12);
      text += static_cast<char>(0x80 | (code >> 6 & 0x3f));
    } else if (code >= 0x80) {
      text += static_cast<char>(0xc0 | code >> 6);
    }
    text += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3f));
  }
  return text;
}

constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kReplacements{{
    {"\r\n", "\n"},
    {"\r", "\n"},
    {"\xef\xbb\xbf", ""},   // byte-order mark
    {"\xe2\x80\x8b", ""},   // zero-width space
    {"\xc2\xa0", " "},      // no-break space
    {"\xe2\x80\xaf", " "},  // narrow no-break space
}};

}  // namespace

std::string normalize_text(std::string_view bytes) {
  std::string decoded;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    decoded = from_utf16(bytes, bytes[0] == '\xfe');
    bytes = decoded;
  }
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const auto* special = std::ranges::find_if(
        bytes, [](char c) { return c == '\r' || static_cast<unsigned char>(c) >= 0xc2; });
    text.append(bytes.begin(), special);
    bytes.remove_prefix(static_cast<std::size_t>(special - bytes.begin()));
    const auto* found = std::ranges::find_if(
        kReplacements, [&](const auto& pair) { return bytes.starts_with(pair.first); });
    const bool replaced = found != kReplacements.end();
    const std::string_view old = replaced ? found->first : bytes.substr(0, 1);
    text += replaced ? found->second : old;
    bytes.remove_prefix(old.size());
  }
  return text;
}

void append_line(std::string& bytes, std::string_view line) {
  const bool is_little = bytes.starts_with("\xff\xfe"),
             is_wide = is_little || bytes.starts_with("\xfe\xff");
  if (is_wide) bytes.resize(bytes.size() / 2 * 2);
  const std::string text = is_wide ? from_utf16(bytes, !is_little) : bytes;
  const std::size_t first = text.find_first_of("\r\n");
  const std::string end = first == std::string::npos
                              ? "\n"
                              : text.substr(first, text.compare(first, 2, "\r\n") == 0 ? 2 : 1);
  const bool has_ended = text.ends_with('\n') || text.ends_with('\r');
  for (const char c : (has_ended ? "" : end) + std::string(line) + end) {
    const char narrow = static_cast<unsigned char>(c) < 0x80 ? c : '?';
    bytes += !is_wide    ? std::string{c}
             : is_little ? std::string{narrow, '\0'}
                         : std::string{'\0', narrow};
  }
}

std::string counted(std::uint64_t count, std::string_view noun, std::string_view ending) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : ending);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string_view trim_space(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

}  // namespace vmmref
