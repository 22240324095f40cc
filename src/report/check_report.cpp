#include "report/check_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "program/text_file.h"
#include "report/markup.h"
#include "report/replay_report.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostCalls = 10;

std::string call_text(const CallRecord& call, std::size_t times) {
  std::string text(name_of(call.call));
  if (call.bytes != 0) text += " " + size_text(call.bytes);
  if (call.device != 0) text += fmt::format(" on device {}", call.device);
  if (times > 1) text += fmt::format(", {} times", times);
  if (call.result != Result::success) text += " -> " + name_of(call.result);
  return call.injected ? text + " (injected)" : text;
}

bool applies(Invariant invariant, const Check& check) {
  return !check.abilities || (invariant >= Invariant::disjoint && invariant != Invariant::dry_run);
}

std::string junit_outcome(Invariant invariant, const Check& check, int& failures) {
  std::string details;
  bool failed = false;
  for (const SavedFinding& saved : check.findings) {
    if (saved.finding.violation.invariant != invariant) continue;
    details += fmt::format("{}{}\n{}\n", saved.path, saved.accepted ? " (accepted)" : "",
                           finding_file(saved.finding));
    failed |= !saved.accepted;
  }
  if (failed) {
    ++failures;
    return fmt::format(R"(<failure message="{} is violated">{}</failure>)", name_of(invariant),
                       escape_markup(details));
  }
  if (!details.empty()) return "<system-out>" + escape_markup(details) + "</system-out>";
  for (const SkippedCheck& skipped : skipped_checks(check)) {
    if (skipped.what == name_of(invariant)) {
      return fmt::format(R"(<skipped message="the subject has no {}"/>)", skipped.function);
    }
  }
  return "";
}

}  // namespace

std::size_t Check::new_findings() const {
  return static_cast<std::size_t>(std::count_if(
      findings.begin(), findings.end(), [](const SavedFinding& saved) { return !saved.accepted; }));
}

std::vector<SkippedCheck> skipped_checks(const Check& check) {
  std::vector<SkippedCheck> skipped;
  const auto needs = [&](bool Abilities::*ability, SkippedCheck what) {
    if (check.abilities && !(*check.abilities.*ability)) skipped.push_back(what);
  };
  needs(&Abilities::trim, {"no-leak", "vmmref_subject_trim"});
  needs(&Abilities::stats, {"stats", "vmmref_subject_stats"});
  needs(&Abilities::free_space, {"oom-report", "vmmref_subject_free_space"});
  needs(&Abilities::record_stream, {"use on a second stream", "vmmref_subject_record_stream"});
  needs(&Abilities::pools, {"private pools", "vmmref_subject_pool_alloc"});
  return skipped;
}

std::vector<std::string> telling_calls(const Finding& finding) {
  const std::vector<LoggedCall>& log = finding.calls;
  const std::size_t end = finding.program.ops.size();
  const bool few = std::count_if(log.begin(), log.end(), [&](const LoggedCall& call) {
                     return call.op_index < end;
                   }) < static_cast<std::ptrdiff_t>(kMostCalls);
  std::set<std::size_t> telling{finding.violation.op_index};
  for (const LoggedCall& call : log) {
    if (call.record.injected) telling.insert(call.op_index);
  }
  // Of the closing calls, only those of the last step can have broken anything, and an error or a
  // leak is explained by earlier ones.
  const Invariant invariant = finding.violation.invariant;
  const bool late = invariant != Invariant::no_leak && invariant != Invariant::failure_atomic;
  const auto matters = [&](const LoggedCall& call) {
    if (call.op_index < end) return few || telling.contains(call.op_index);
    return late && telling.contains(end) && call.step == log.back().step;
  };
  std::vector<std::string> lines;
  for (auto call = log.begin(); call != log.end();) {
    const auto next = std::find_if(call, log.end(), [&](const LoggedCall& other) {
      return other.step != call->step || call_text(other.record, 1) != call_text(call->record, 1);
    });
    if (matters(*call)) {
      const bool at_end = call->op_index >= end;
      lines.push_back(
          (at_end ? "at the end" : to_text(finding.program.ops[call->op_index], finding.program)) +
          ": " + call_text(call->record, static_cast<std::size_t>(next - call)));
    }
    call = next;
  }
  if (lines.size() > kMostCalls) {
    lines.erase(lines.begin() + kMostCalls / 2 + 1, lines.end() - kMostCalls / 2);
    lines[kMostCalls / 2] = "...";
  }
  return lines;
}

std::string finding_file(const Finding& finding) {
  const Violation& violation = finding.violation;
  std::string text =
      fmt::format("# {}: {}\n# At {}. {}\n", name_of(violation.invariant),
                  printable(violation.message), where(finding.program, violation.op_index),
                  finding.needs_fault() ? "Needs an injected fault." : "Needs no injected fault.");
  for (const Violation& other : finding.others) {
    text += fmt::format("# Also {}: {}\n", name_of(other.invariant), printable(other.message));
  }
  for (const std::string& call : telling_calls(finding)) text += "#   " + call + "\n";
  return text + to_text(finding.program);
}

std::string check_text(const Check& check) {
  std::string text;
  for (const SavedFinding& saved : check.findings) {
    text += fmt::format("{} {}, saved as {}\n", saved.accepted ? "Accepted" : "FINDING",
                        saved.finding.id, printable(saved.path));
    if (saved.accepted) continue;
    const std::string file = finding_file(saved.finding);
    for (std::string_view rest = file; !rest.empty();)
      text += fmt::format("  {}\n", take_line(rest));
    text += "\n";
  }
  for (const SkippedCheck& skipped : skipped_checks(check)) {
    text += fmt::format("Skipped: {} (the subject has no {})\n", skipped.what, skipped.function);
  }
  for (const auto& [what, programs] : check.unmodelled) {
    text +=
        fmt::format("Not judged: {} programs. {}.\n", programs, unmodelled_text(printable(what)));
  }
  const std::size_t count = check.new_findings();
  return text +
         fmt::format(
             "{}: {} {}finding{} in {} programs and {} checked calls ({:.1f} s, {:.0f} calls "
             "a second, seed {})\n",
             printable(check.title), count == 0 ? "no" : std::to_string(count),
             count == check.findings.size() ? "" : "new ", count == 1 ? "" : "s", check.programs,
             check.operations, check.seconds, static_cast<double>(check.operations) / check.seconds,
             check.seed);
}

std::string check_junit(const Check& check) {
  // One test for each invariant, so that the set of tests is the same from run to run.
  std::string cases;
  int failures = 0;
  int tests = 0;
  for (std::size_t i = 0; i < kInvariantNames.size(); ++i) {
    const auto invariant = static_cast<Invariant>(i);
    if (!applies(invariant, check)) continue;
    ++tests;
    cases += fmt::format("  <testcase classname=\"vmmref.check\" name=\"{}\">{}</testcase>\n",
                         name_of(invariant), junit_outcome(invariant, check, failures));
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="vmmref check {}" tests="{}" failures="{}" time="{:.1f}">
{}</testsuite>
)",
                     escape_markup(check.subject), tests, failures, check.seconds, cases);
}

}  // namespace vmmref
