#include "trace/document/pickle_scalars.h"

#include <bit>
#include <charconv>
#include <string>

namespace vmmref::pickle {
namespace {

template <class Number, class... Format>
std::optional<Number> parse(std::string_view text, Format... format) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, format...);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return number;
}

void append_utf8(std::string& text, std::uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const std::uint32_t lead = tail == 0 ? 0 : 0xff80U >> tail;
  text += static_cast<char>(lead | code >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

}  // namespace

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i > 0; --i) {
    value = value << 8 | static_cast<unsigned char>(bytes[i - 1]);
  }
  return value;
}

Document::Id add_binary_integer(Document::Builder& builder, std::string_view bytes) {
  const bool negative = !bytes.empty() && (static_cast<unsigned char>(bytes.back()) & 0x80) != 0;
  if (bytes.find_first_not_of(negative ? '\xff' : '\0', 8) != std::string_view::npos) {
    return builder.add(Document::Kind::huge);
  }
  std::uint64_t bits = little_endian(bytes.substr(0, 8));
  if (!negative) return builder.add_natural(bits);
  if (bytes.size() < 8) bits |= ~std::uint64_t{0} << (8 * bytes.size());
  const auto value = static_cast<std::int64_t>(bits);
  return value < 0 ? builder.add_integer(value) : builder.add(Document::Kind::huge);
}

Document::Id add_binary_real(Document::Builder& builder, std::string_view bytes) {
  const std::string reversed(bytes.rbegin(), bytes.rend());
  return builder.add_real(std::bit_cast<double>(little_endian(reversed)));
}

std::optional<Document::Id> add_text_integer(Document::Builder& builder, std::string_view line) {
  if (line == "00" || line == "01") return builder.add_boolean(line == "01");
  if (line.ends_with('L')) line.remove_suffix(1);
  if (const auto natural = parse<std::uint64_t>(line)) return builder.add_natural(*natural);
  if (const auto negative = parse<std::int64_t>(line)) return builder.add_integer(*negative);
  if (line.starts_with('-')) line.remove_prefix(1);
  if (line.empty() || line.find_first_not_of("0123456789") != std::string_view::npos) return {};
  return builder.add(Document::Kind::huge);
}

std::optional<Document::Id> add_text_real(Document::Builder& builder, std::string_view line) {
  const auto real = parse<double>(line);
  if (!real) return std::nullopt;
  return builder.add_real(*real);
}

std::optional<Document::Id> add_text_string(Document::Builder& builder, std::string_view line) {
  std::string text;
  while (!line.empty()) {
    const std::size_t digits = line.starts_with("\\u") ? 4 : line.starts_with("\\U") ? 8 : 0;
    if (digits == 0) {
      append_utf8(text, static_cast<unsigned char>(line[0]));
      line.remove_prefix(1);
      continue;
    }
    const auto code = parse<std::uint32_t>(line.substr(2, digits), 16);
    if (line.size() < 2 + digits || !code || *code > 0x10ffff) return std::nullopt;
    append_utf8(text, *code);
    line.remove_prefix(2 + digits);
  }
  return builder.add_string(text);
}

}  // namespace vmmref::pickle
