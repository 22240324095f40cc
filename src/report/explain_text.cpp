#include <fmt/core.h>

#include <algorithm>

#include "report/explain_report.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostListedOoms = 10;

std::string memory_text(const Explanation& explanation) {
  const Layout& layout = explanation.layout;
  const auto size = rounded_size_text;
  if (!layout.is_recorded) {
    return fmt::format(
        "\nMemory {}: {} live. The trace has no segments, so it does not show what was free.\n",
        explanation.moment, size(layout.live_bytes));
  }
  return fmt::format(
      "\nMemory {}: {} live in {} reserved, so {} was reserved but not asked for.\n"
      "The largest free block had {}.\n",
      explanation.moment, size(layout.live_bytes), size(layout.reserved_bytes),
      size(layout.reserved_bytes - layout.live_bytes), size(layout.largest_free_bytes));
}

std::string groups_text(const Explanation& explanation) {
  std::string text;
  const auto row = [](const Explanation::Group& group) {
    return fmt::format("{:>11}  {:>6}  {}\n", rounded_size_text(group.bytes), group.blocks,
                       printable(group.label));
  };
  if (!explanation.pinning.empty()) {
    text += "\nSmall live blocks that keep free memory from going back to the driver:\n";
    text += fmt::format("  {:>11}  {:>11}  blocks\n", "they pin", "they hold");
    for (const Explanation::Group& group : explanation.pinning) {
      text += fmt::format("  {:>11}  {}", rounded_size_text(group.pinned_bytes), row(group));
    }
  }
  if (!explanation.largest.empty()) {
    text += fmt::format("\nThe largest live blocks:\n  {:>11}  blocks\n", "they hold");
    for (const Explanation::Group& group : explanation.largest) text += "  " + row(group);
  }
  return text;
}

std::string other_ooms_text(const std::vector<Explanation::Oom>& ooms) {
  if (ooms.empty()) return "";
  std::string text = fmt::format("\nEarlier OOMs ({}):\n", ooms.size());
  for (std::size_t i = 0; i < std::min(ooms.size(), kMostListedOoms); ++i) {
    text += fmt::format("  {} requested with {} live\n", rounded_size_text(ooms[i].request_bytes),
                        rounded_size_text(ooms[i].live_bytes));
  }
  return ooms.size() > kMostListedOoms ? text + "  ... and more, which --json lists\n" : text;
}

std::string what_ifs_text(const Explanation& explanation) {
  std::string text = "\nThe smallest device from which on every size tried serves all requests:\n";
  for (const auto& [allocator, setting, capacity] : explanation.what_ifs) {
    const bool fits = capacity && capacity <= explanation.capacity_bytes;
    const char* mark = !explanation.capacity_bytes ? "" : fits ? "fits     " : "too much ";
    text += fmt::format("  {:>11}  {} {}, {}\n", capacity ? rounded_size_text(*capacity) : "none",
                        mark, printable(allocator), printable(setting));
  }
  return text;
}

}  // namespace

std::string explain_text(const Explanation& explanation) {
  std::string text =
      fmt::format("Verdict: {}. {}\n", name_of(explanation.verdict), explanation.headline);
  for (const std::string& reason : explanation.reasons) text += "  " + reason + "\n";
  text += other_ooms_text(explanation.other_ooms) + memory_text(explanation) +
          groups_text(explanation) + what_ifs_text(explanation) + "\n";
  for (const std::string& caveat : explanation.caveats) text += printable(caveat) + "\n";
  for (const std::string& warning : explanation.warnings) text += "Note: " + warning + ".\n";
  return text + fmt::format("From {}: {}, {} events on device {}.\n", printable(explanation.path),
                            explanation.format, explanation.events, explanation.device);
}

}  // namespace vmmref
