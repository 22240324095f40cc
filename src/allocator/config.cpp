#include "vmmref/config.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <utility>
#include <vector>

#include "vmmref/text.h"

namespace vmmref {
namespace {

struct Number {
  std::string_view key;
  std::uint64_t Config::*field;
  bool is_size;
  std::uint64_t least;
  std::uint64_t most;
};

// Alignment and the smallest split stay within the smallest page, so that neither can make a block
// touch a page that it does not need.
constexpr std::array<Number, 10> kNumbers{{
    {"segment_size_mb", &Config::segment_size_mb, false, 2, 512},
    {"alignment", &Config::alignment_bytes, true, 16, 2 * MiB},
    {"min_split", &Config::min_split_bytes, true, 0, 2 * MiB},
    {"growth_padding", &Config::growth_padding_bytes, true, 0, 16 * GiB},
    {"small_pool_threshold", &Config::small_pool_threshold_bytes, true, 0, 1 * TiB},
    {"preallocate", &Config::preallocate_bytes, true, 0, 64 * TiB},
    {"preallocate_small", &Config::preallocate_small_bytes, true, 0, 64 * TiB},
    {"address_reservation", &Config::address_reservation_bytes, true, 0, 64 * TiB},
    {"retry_timeout_ms", &Config::retry_timeout_ms, false, 0, 86'400'000},
    {"limit", &Config::limit_bytes, true, 0, 64 * TiB},
}};

constexpr std::array<std::pair<std::string_view, bool Config::*>, 6> kSwitches{{
    {"remap", &Config::remap},
    {"native_compact", &Config::native_compact},
    {"system_path", &Config::system_path},
    {"usage_log", &Config::usage_log},
    {"usage_log_mb", &Config::usage_log_mb},
    {"paddle_rules", &Config::paddle_rules},
}};

/// Other allocators' spellings.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kAliases{{
    {"large_segment_size_mb", "segment_size_mb"},
    {"enable_gpu_memory_usage_log", "usage_log"},
    {"enable_gpu_memory_usage_log_mb", "usage_log_mb"},
}};

constexpr std::string_view kFraction = "per_process_memory_fraction";
constexpr std::string_view kExpandable = "expandable_segments";

Status wrong(std::string_view key, std::string_view value, const std::string& allowed) {
  return {Status::Code::invalid_argument,
          std::string(key) + " must be " + allowed + ", not " + quote(value)};
}

Status unknown_key(std::string_view key) {
  std::string message = "unknown setting " + quote(key) + "; the settings are ";
  for (const Number& number : kNumbers) message += std::string(number.key) + ", ";
  for (const auto& known : kSwitches) message += std::string(known.first) + ", ";
  message += std::string(kFraction) + ", " + std::string(kExpandable) + " and preset";
  return {Status::Code::invalid_argument, message};
}

std::string value_text(const Number& number, std::uint64_t value) {
  return number.is_size ? size_text(value) : std::to_string(value);
}

std::string value_text(double fraction) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), fraction).ptr};
}

Status set_number(Config& config, const Number& number, std::string_view text) {
  const auto value = number.is_size ? parse_size(text) : parse_count(text);
  const bool is_alignment = number.field == &Config::alignment_bytes;
  if (value && *value >= number.least && *value <= number.most &&
      (!is_alignment || std::has_single_bit(*value))) {
    config.*number.field = *value;
    return {};
  }
  const std::string kind = is_alignment     ? "a power of two"
                           : number.is_size ? "a size"
                                            : "a whole number";
  return wrong(number.key, text,
               kind + " from " + value_text(number, number.least) + " to " +
                   value_text(number, number.most));
}

Status set_switch(bool& field, std::string_view key, std::string_view text, bool inverted) {
  const std::string value = lower_case(text);
  const bool on = value == "true" || value == "1";
  if (!on && value != "false" && value != "0") return wrong(key, text, "True or False");
  field = on != inverted;
  return {};
}

Status set_fraction(Config& config, std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || !(value > 0 && value <= 1)) {
    return wrong(kFraction, text, "a number above 0 and at most 1");
  }
  config.per_process_memory_fraction = value;
  return {};
}

Status set_preset(Config& config, std::string_view name) {
  const bool is_native = lower_case(name) == "paddle-native";
  if (!is_native && lower_case(name) != "paddle")
    return wrong("preset", name, "paddle or paddle-native");
  config.remap &= !is_native;
  config.native_compact |= is_native;
  config.paddle_rules = true;
  config.alignment_bytes = 256;
  config.min_split_bytes = 512;
  config.growth_padding_bytes = 256;
  config.small_pool_threshold_bytes = 1 * MiB;
  return {};
}

Status set(Config& config, std::string_view key, std::string_view value) {
  for (const auto& [alias, own] : kAliases) {
    if (key == alias) key = own;
  }
  for (const Number& number : kNumbers) {
    if (key == number.key) return set_number(config, number, value);
  }
  for (const auto& [name, field] : kSwitches) {
    if (key == name) return set_switch(config.*field, key, value, false);
  }
  if (key == kExpandable) return set_switch(config.system_path, key, value, true);
  if (key == kFraction) return set_fraction(config, value);
  if (key == "preset") return set_preset(config, value);
  return unknown_key(key);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

}  // namespace

Expected<Config> parse_config(std::string_view text, const Config& base) {
  std::vector<std::pair<std::string, std::string_view>> settings;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
    if (trimmed(item).empty()) continue;
    const std::size_t colon = item.find(':');
    if (colon == std::string_view::npos) return wrong("a setting", trimmed(item), "key:value");
    settings.emplace_back(lower_case(trimmed(item.substr(0, colon))),
                          trimmed(item.substr(colon + 1)));
  }
  Config config = base;
  for (const bool presets : {true, false}) {
    for (const auto& [key, value] : settings) {
      if ((key == "preset") != presets) continue;
      if (Status status = set(config, key, value); !status.ok()) return status;
    }
  }
  return config;
}

Expected<Config> config_from_environment() {
  const char* text = std::getenv("VMMREF_ALLOC_CONF");
  Expected<Config> config = parse_config(text == nullptr ? "" : text);
  if (config.ok()) return config;
  return Status(config.status().code(), "VMMREF_ALLOC_CONF: " + config.status().message());
}

Status validate(const Config& config) { return parse_config(to_text(config)).status(); }

std::string to_text(const Config& config) {
  const Config defaults;
  std::string text;
  const auto add = [&](std::string_view key, const std::string& value) {
    text += (text.empty() ? "" : ",") + std::string(key) + ":" + value;
  };
  for (const Number& number : kNumbers) {
    const std::uint64_t value = config.*number.field;
    if (value != defaults.*number.field) add(number.key, value_text(number, value));
  }
  for (const auto& [key, field] : kSwitches) {
    if (config.*field != defaults.*field) add(key, config.*field ? "True" : "False");
  }
  if (config.per_process_memory_fraction != defaults.per_process_memory_fraction) {
    add(kFraction, value_text(config.per_process_memory_fraction));
  }
  return text;
}

}  // namespace vmmref
