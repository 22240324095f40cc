#include "program/generate/profile.h"

#include <algorithm>
#include <cctype>

#include "vmmref/text.h"

namespace vmmref {

std::vector<Bytes> sizes_in_settings(std::string_view config) {
  const auto is_in_word = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '_';
  };
  std::vector<Bytes> sizes;
  const auto add = [&](std::optional<Bytes> bytes) {
    if (bytes >= KiB && bytes <= kLargestGeneratedDeviceBytes &&
        std::ranges::count(sizes, bytes) == 0)
      sizes.push_back(*bytes);
  };
  std::string key;
  for (const char* at = config.begin();
       (at = std::find_if(at, config.end(), is_in_word)) != config.end();) {
    const std::string word(at, std::find_if_not(at, config.end(), is_in_word));
    at += word.size();
    if (!parse_size(word)) {
      // A unit may stand apart from its number.
      if (!key.empty() && parse_size(key)) add(parse_size(key + word));
      key = lower_case(word);
      continue;
    }
    add(parse_size(word));
    // A bare number counts what its key says, or else bytes or MiB.
    const auto says = [&](const char* unit) { return key.ends_with(unit); };
    add(parse_size(word + (says("kb") || says("kib")   ? "K"
                           : says("gb") || says("gib") ? "G"
                                                       : "M")));
    key = word;
  }
  return sizes;
}

}  // namespace vmmref
