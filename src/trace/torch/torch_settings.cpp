#include "trace/torch/torch_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "vmmref/text.h"

namespace vmmref::torch_records {
namespace {

std::optional<Document::Value> setting(Document::Value root, std::string_view key) {
  const auto settings = root.find("allocator_settings");
  return settings ? settings->find(key) : std::nullopt;
}

double garbage_threshold(Document::Value root) {
  const auto threshold = setting(root, "garbage_collection_threshold");
  return threshold ? threshold->real().value_or(0) : 0;
}

/// Old snapshots have no settings, and the mode can be switched while a job runs.
bool has_expandable_segments(const Snapshot& snapshot) {
  const auto is_expandable = [](const auto& record) { return record.is_expandable; };
  return std::any_of(snapshot.devices.begin(), snapshot.devices.end(), [&](const auto& entry) {
    const Device& device = entry.second;
    return std::any_of(device.segments.begin(), device.segments.end(), is_expandable) ||
           std::any_of(device.history.begin(), device.history.end(), is_expandable);
  });
}

/// Some settings stand only in the string that the user gave.
std::string from_string(Document::Value root, std::string_view key) {
  for (const char* variable : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    const auto text = setting(root, variable);
    std::string packed(text ? text->text().substr(0, 4 * KiB) : "");
    std::erase(packed, ' ');
    const std::size_t start = ("," + packed).find(fmt::format(",{}:", key));
    if (start == std::string::npos) continue;
    const std::string rest = packed.substr(start + key.size() + 1);
    return rest.substr(0, rest.find(','));
  }
  return "";
}

std::string divisions_text(const TorchRules& rules) {
  const auto is_first = [&](std::uint64_t parts) { return parts == rules.divisions[0]; };
  if (std::ranges::all_of(rules.divisions, is_first))
    return is_first(0) ? "" : fmt::format("roundup_power2_divisions:{}", rules.divisions[0]);
  std::vector<std::string> entries;
  entries.reserve(rules.divisions.size());
  for (const std::uint64_t parts : rules.divisions)
    entries.push_back(fmt::format("{}:{}", 1 << entries.size(), parts));
  return fmt::format("roundup_power2_divisions:[{}]", fmt::join(entries, ","));
}

}  // namespace

bool collects_garbage(Document::Value root) { return garbage_threshold(root) > 0; }

TorchRules read_rules(Document::Value root) {
  TorchRules rules;
  const auto split = setting(root, "max_split_size");
  if (const Bytes bytes = split ? split->natural().value_or(0) : 0; bytes >= MiB && bytes < TiB)
    rules.max_split_bytes = bytes;
  const auto table = setting(root, "roundup_power2_divisions");
  for (std::size_t row = 0; table && row < rules.divisions.size(); ++row) {
    const auto parts = table->find(std::to_string(1 << row));
    rules.divisions.at(row) = parts ? parts->natural().value_or(0) : 0;
  }
  const Bytes mb = parse_count(from_string(root, "large_segment_size_mb")).value_or(0);
  if (mb != 0 && mb < TiB / MiB) rules.large_segment_bytes = mb * MiB;
  const std::string fraction = from_string(root, "per_process_memory_fraction");
  double share = 0;
  std::from_chars(fraction.data(), fraction.data() + fraction.size(), share);
  if (share > 0 && share < 1) rules.memory_fraction = share;
  return rules;
}

std::string read_settings(Document::Value root, const Snapshot& snapshot) {
  std::vector<std::string> parts;
  const TorchRules& rules = snapshot.rules;
  if (has_expandable_segments(snapshot)) parts.emplace_back("expandable_segments:True");
  if (rules.max_split_bytes != TorchRules{}.max_split_bytes)
    parts.push_back(fmt::format("max_split_size_mb:{}", rules.max_split_bytes / MiB));
  if (const double share = garbage_threshold(root); share > 0 && share < 1)
    parts.push_back(fmt::format("garbage_collection_threshold:{}", share));
  parts.push_back(divisions_text(rules));
  for (const char* key : {"max_non_split_rounding_mb", "large_segment_size_mb"}) {
    if (const auto value = parse_count(from_string(root, key)))
      parts.push_back(fmt::format("{}:{}", key, *value));
  }
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, ","));
}

}  // namespace vmmref::torch_records
