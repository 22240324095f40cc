#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "report/explain/explain_report.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostListedOoms = 10;

std::string advice_text(const Explanation& explanation) {
  std::string text = explanation.advice.empty() ? "" : "\nWhat to do, the best first:\n";
  for (const auto& [paste, why, tested] : explanation.advice)
    text += fmt::format("\n    {}\n\n  {} {}\n", paste, tested_text(tested), why);
  if (!explanation.will_not_help.empty()) text += "\n";
  for (const std::string& sentence : explanation.will_not_help) text += sentence + "\n";
  return text;
}

std::string stack_text(const Explanation::Oom& oom) {
  constexpr std::size_t kMostFrames = 8;
  if (oom.stack.empty()) return "";
  std::string text =
      fmt::format("\nThe request came from {}. Its stack, innermost first:\n", printable(oom.site));
  for (std::size_t i = 0; i < std::min(oom.stack.size(), kMostFrames); ++i)
    text += "    " + printable(oom.stack[i]) + "\n";
  return oom.stack.size() > kMostFrames ? text + "    ... and more, which --json lists\n" : text;
}

std::string memory_text(const Explanation& explanation) {
  const Books& books = explanation.books;
  if (books.rows().empty()) return "";
  std::string text = fmt::format("\nMemory {}:\n", explanation.moment);
  for (const auto& [what, bytes] : books.rows())
    text += fmt::format("  {:>11}  {}\n", rounded_size_text(bytes), what);
  text += fmt::format("  {:>11}  {}\n", rounded_size_text(books.sum()), sum_text(books));
  if (books.largest_free)
    text += fmt::format("The largest free block had {}.\n", rounded_size_text(*books.largest_free));
  return text;
}

std::string changes_text(const Explanation& explanation) {
  std::string text;
  if (!explanation.growth.empty())
    text += fmt::format("\nWhat grows:\n  {:>11}  {:>11}   steps\n", "each step", "by now");
  for (const auto& [label, steps, per_step, bytes, via, enlarges] : explanation.growth)
    text += fmt::format("  {:>11}  {:>11}  {:>6}  {}\n", rounded_size_text(per_step),
                        rounded_size_text(bytes), steps, printable(line_text(label, via)));
  if (!explanation.difference.empty())
    text += fmt::format("\nLive bytes that differ between the two traces:\n  {:>11}  {:>11}\n",
                        "first", "second");
  for (const auto& [label, before, after] : explanation.difference)
    text += fmt::format("  {:>11}  {:>11}  {}\n", rounded_size_text(before),
                        rounded_size_text(after), printable(label));
  return text;
}

std::string groups_text(const Explanation& explanation) {
  std::string text;
  const auto row = [](const Explanation::Group& group) {
    return fmt::format("{:>11}  {:>6}  {}\n", rounded_size_text(group.bytes), group.blocks,
                       printable(line_text(group.label, group.via)));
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

std::string other_ooms_text(const Explanation& explanation) {
  const std::vector<Explanation::Oom>& ooms = explanation.other_ooms;
  if (ooms.empty()) return "";
  std::string text = fmt::format("\nOther OOMs ({}):\n", ooms.size());
  for (const Explanation::Oom* oom : most_telling(ooms, kMostListedOoms)) {
    text +=
        fmt::format("  {:<13}  {} requested{}: {}\n", oom->survived ? "caught" : "perhaps fatal",
                    oom->knows_request ? rounded_size_text(oom->request_bytes) : "some size",
                    oom->knows_live ? " with " + rounded_size_text(oom->live_bytes) + " live" : "",
                    printable(place_text(*oom, explanation)));
  }
  return ooms.size() > kMostListedOoms ? text + "  ... and more, which --json lists\n" : text;
}

std::string what_ifs_text(const Explanation& explanation) {
  if (explanation.what_ifs.empty()) return "";
  std::string text = "\nThe smallest device that fits the job, as does each larger one tried:\n";
  for (const auto& [allocator, setting, capacity] : explanation.what_ifs) {
    const bool fits = capacity && capacity <= explanation.capacity_bytes;
    const char* mark = !explanation.capacity_bytes ? "" : fits ? "fits     " : "too much ";
    text += fmt::format("  {:>11}  {} {}, {}\n", capacity ? rounded_size_text(*capacity) : "none",
                        mark, printable(allocator), printable(setting));
  }
  return text;
}

}  // namespace

std::string_view tested_text(bool tested) {
  return tested ? "Tested: the trace was replayed with it under PyTorch, and fitted."
                : "Not tested.";
}

std::string_view sum_text(const Books& books) {
  if (books.whole) return "the whole device";
  return books.knows_cache ? "in all; the file does not show the rest of the device"
                           : "in all; the file does not show what was free";
}

std::string place_text(const Explanation::Oom& oom, const Explanation& of) {
  std::string text =
      (oom.rank ? fmt::format("rank {}, ", *oom.rank) : "") + fmt::format("device {}", oom.device);
  if (oom.line) text += fmt::format(", line {}", *oom.line);
  return oom.file == of.path ? text : text + (oom.line ? " of " : ", in ") + oom.file;
}

std::string outcome_text(const Explanation& of) {
  if (!of.request || of.verdict == Verdict::no_oom) return "";
  std::vector<std::string_view> names;
  names.reserve(of.causes.size());
  for (const OomCause cause : of.causes) names.push_back(name_of(cause));
  return fmt::format("{}: {}.{}", names.size() > 1 ? "Causes" : "Cause",
                     names.empty() ? "not known" : fmt::format("{}", fmt::join(names, ", then ")),
                     of.request->survived ? " This OOM was caught, and the job went on." : "");
}

std::vector<const Explanation::Oom*> most_telling(const std::vector<Explanation::Oom>& ooms,
                                                  std::size_t count) {
  std::vector<const Explanation::Oom*> list;
  list.reserve(ooms.size());
  for (const Explanation::Oom& oom : ooms) list.push_back(&oom);
  std::stable_partition(list.begin(), list.end(), [](const auto* oom) { return oom->survived; });
  list.erase(list.begin(), list.end() - static_cast<std::ptrdiff_t>(std::min(count, list.size())));
  return list;
}

std::string explain_text(const Explanation& explanation) {
  const Explanation& of = explanation;
  std::string text = fmt::format("Verdict: {}. {}\n", name_of(of.verdict), of.headline);
  for (const std::string& reason : of.reasons) text += "  " + reason + "\n";
  if (const std::string outcome = outcome_text(of); !outcome.empty()) text += outcome + "\n";
  text += advice_text(of) + (of.request ? stack_text(*of.request) : "") + other_ooms_text(of) +
          memory_text(of) + changes_text(of) + groups_text(of) + what_ifs_text(of) + "\n";
  for (const std::string& caveat : of.caveats) text += printable(caveat) + "\n";
  for (const std::string& warning : of.warnings) text += "Note: " + warning + ".\n";
  return text + fmt::format("From {}: {}.\n", printable(of.path), printable(source_text(of)));
}

std::string source_text(const Explanation& of) {
  if (!of.has_trace) return of.format + ", " + place_text(of.request.value(), of);
  return fmt::format(
      "{}, {} events on {}device {}", of.format, of.events,
      of.request && of.request->rank ? fmt::format("rank {}, ", *of.request->rank) : "", of.device);
}

}  // namespace vmmref
