#include "vmmref/text.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace vmmref {
namespace {

constexpr std::array<std::string_view, 5> kUnits{"", "KiB", "MiB", "GiB", "TiB"};

std::optional<Bytes> parse_unit(std::string_view text) {
  const std::string unit = lower_case(text);
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return {};
  return KiB << (10 * power);
}

/// The length of the UTF-8 character at the start of `text`, or 0 if it is broken or unfit to show.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if ((byte & 0xc0) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> kLowest{0, 0, 0xa0, 0x800, 0x10000};
  const bool valid = code >= kLowest.at(length) && code <= 0x10ffff && (code >> 11) != 0x1b;
  const bool reorders_text =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  // Beside controls and surrogates, these are all that XML 1.0 forbids.
  const bool breaks_xml = code == 0xfffe || code == 0xffff;
  return valid && !reorders_text && !breaks_xml ? length : 0;
}

}  // namespace

std::optional<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

std::optional<Bytes> parse_size(std::string_view text) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  text.remove_prefix(number.size());
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  const std::size_t point = number.find('.');
  const auto whole = parse_count(number.substr(0, point));
  const auto unit = parse_unit(text);
  if (!whole || !unit || *whole > ~Bytes{0} / *unit) return std::nullopt;
  if (point == std::string_view::npos) return *whole * *unit;

  // Without a unit, "1.000" may as well mean a thousand.
  const std::string_view digits = number.substr(point + 1);
  if (*unit == 1 || digits.empty() || digits.find('.') != std::string_view::npos) return {};
  Bytes fraction = 0;
  for (const char digit : std::string(digits.rbegin(), digits.rend())) {
    fraction = (fraction + static_cast<Bytes>(digit - '0') * *unit) / 10;
  }
  return *whole * *unit + fraction;
}

std::string size_text(Bytes bytes) {
  for (std::size_t power = kUnits.size() - 1; power > 0; --power) {
    const Bytes unit = Bytes{1} << (10 * power);
    if (bytes < unit || bytes % (unit / 4) != 0) continue;
    // Nobody reads a size near 2^64 more easily in KiB.
    if (bytes / unit >= 1'000'000'000) break;
    constexpr std::array<const char*, 4> kQuarters{"", ".25", ".5", ".75"};
    return std::to_string(bytes / unit) + kQuarters.at(bytes % unit / (unit / 4)) +
           std::string(kUnits.at(power));
  }
  return std::to_string(bytes);
}

std::string rounded_size_text(Bytes bytes) {
  if (bytes < KiB) return std::to_string(bytes) + " B";
  std::size_t power = 1;
  while (power + 1 < kUnits.size() && bytes >> (10 * (power + 1)) != 0) ++power;
  const Bytes unit = Bytes{1} << (10 * power);
  const Bytes hundredths = bytes / unit * 100 + (bytes % unit * 100 + unit / 2) / unit;
  std::string text = std::to_string(hundredths);
  text.insert(text.size() - 2, 1, '.');
  return text.append(1, ' ').append(kUnits.at(power));
}

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (length == 0) {
      const auto byte = static_cast<unsigned char>(text[0]);
      safe += {'\\', 'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    safe += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return safe;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  std::string quoted = "'";
  quoted += printable(text.substr(0, kLongest));
  quoted += text.size() > kLongest ? "...'" : "'";
  return quoted;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

}  // namespace vmmref
