#include "trace/torch_settings.h"

#include <fmt/format.h>

#include <algorithm>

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

std::string divisions(Document::Value table) {
  std::vector<std::string> entries;
  bool any = false;
  for (std::uint64_t mb = 1; mb <= 32768; mb *= 2) {
    const auto count = table.find(std::to_string(mb));
    const std::uint64_t value = count ? count->natural().value_or(0) : 0;
    entries.push_back(fmt::format("{}:{}", mb, value));
    any |= value != 0;
  }
  return any ? fmt::format("roundup_power2_divisions:[{}]", fmt::join(entries, ",")) : "";
}

/// Some settings stand only in the string that the user gave.
std::string from_string(std::string_view text, std::string_view key) {
  std::string packed(text.substr(0, 4 * KiB));
  std::erase(packed, ' ');
  const std::size_t start = ("," + packed).find(fmt::format(",{}:", key));
  if (start == std::string::npos) return "";
  const std::string rest = packed.substr(start + key.size() + 1);
  const auto value = parse_count(rest.substr(0, rest.find(',')));
  return value ? fmt::format("{}:{}", key, *value) : "";
}

}  // namespace

bool collects_garbage(Document::Value root) { return garbage_threshold(root) > 0; }

std::string read_settings(Document::Value root, const Snapshot& snapshot) {
  std::vector<std::string> parts;
  if (has_expandable_segments(snapshot)) parts.emplace_back("expandable_segments:True");
  const auto split = setting(root, "max_split_size");
  if (const Bytes bytes = split ? split->natural().value_or(0) : 0; bytes >= MiB && bytes < TiB) {
    parts.push_back(fmt::format("max_split_size_mb:{}", bytes / MiB));
  }
  if (const double share = garbage_threshold(root); share > 0 && share < 1) {
    parts.push_back(fmt::format("garbage_collection_threshold:{}", share));
  }
  if (const auto table = setting(root, "roundup_power2_divisions"))
    parts.push_back(divisions(*table));
  for (const char* variable : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    for (const char* key : {"max_non_split_rounding_mb", "large_segment_size_mb"}) {
      if (const auto text = setting(root, variable))
        parts.push_back(from_string(text->text(), key));
    }
  }
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, ","));
}

}  // namespace vmmref::torch_records
