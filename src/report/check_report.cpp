#include "report/check_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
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
  const bool lists_blocks = !check.scope.lacks.contains("blocks");
  using enum Invariant;
  constexpr std::array kOfBlocks{tiling, coalesced, free_index, handles, best_fit};
  if (invariant == backing || invariant == dry_run) return check.scope.seen_inside;
  return check.scope.seen_inside || lists_blocks || std::ranges::count(kOfBlocks, invariant) == 0;
}

std::string junit_outcome(Invariant invariant, const Check& check, int& failures) {
  std::string details;
  bool failed = false;
  for (const Cause& cause : check.causes()) {
    for (const SavedFinding* saved : cause.findings) {
      if (saved->finding.violation.invariant != invariant) continue;
      details += fmt::format("{}{}\n{}\n", saved->path, saved->accepted ? " (accepted)" : "",
                             finding_file(saved->finding));
      failed |= !saved->accepted;
    }
  }
  if (failed) {
    ++failures;
    return fmt::format(R"(<failure message="{} is violated">{}</failure>)", name_of(invariant),
                       escape_markup(details));
  }
  if (!details.empty()) return "<system-out>" + escape_markup(details) + "</system-out>";
  for (const auto& [what, function] : check.scope.skipped()) {
    if (what == name_of(invariant))
      return fmt::format(R"(<skipped message="the subject has no {}"/>)", function);
  }
  const bool judged = check.scope.judged.at(static_cast<std::size_t>(invariant)) != 0;
  return judged ? "" : R"(<skipped message="nothing put it to the test"/>)";
}

}  // namespace

std::vector<Cause> Check::causes() const {
  std::vector<Cause> all;
  for (const SavedFinding& saved : findings) {
    auto cause = std::ranges::find(all, saved.finding.diagnosis.cause, &Cause::name);
    if (cause == all.end()) cause = all.emplace(all.end());
    cause->findings.push_back(&saved);
  }
  for (Cause& cause : all) {
    std::ranges::stable_sort(cause.findings, {}, [](const SavedFinding* saved) {
      return std::pair(saved->accepted, saved->finding.needs_fault());
    });
  }
  std::ranges::stable_sort(all, {}, &Cause::needs_fault);
  return all;
}

bool Cause::needs_fault() const {
  return std::ranges::all_of(findings, [](auto* saved) { return saved->finding.needs_fault(); });
}

std::string Cause::remark() const {
  return fmt::format("{}; needs {} injected fault{}", counted(findings.size(), "finding"),
                     needs_fault() ? "an" : "no", is_accepted() ? "; accepted" : "");
}

std::string function_text(const Frame& frame) {
  return frame.function.empty() ? short_name(frame) : frame.function;
}

std::string place_text(const Frame& frame) {
  if (!frame.file.empty()) return fmt::format("{}:{}", frame.file, frame.line);
  return fmt::format("({}+{:#x})", std::filesystem::path(frame.module).filename().string(),
                     frame.offset);
}

std::string stack_text(const std::vector<Frame>& frames, std::string_view indent) {
  std::string text;
  for (const Frame& frame : frames) {
    text += fmt::format("{}#{} {} {}\n", indent, &frame - frames.data(),
                        printable(function_text(frame)), printable(place_text(frame)));
  }
  return text;
}

std::vector<std::string> telling_calls(const Finding& finding) {
  const std::vector<LoggedCall>& log = finding.calls;
  std::set<std::size_t> telling{finding.violation.op_index};
  for (const LoggedCall& call : log) {
    if (call.record.injected || log.size() < kMostCalls) telling.insert(call.op_index);
  }
  std::vector<std::string> lines;
  for (auto call = log.begin(); call != log.end();) {
    const auto next = std::find_if(call, log.end(), [&](const LoggedCall& other) {
      return other.step != call->step || call_text(other.record, 1) != call_text(call->record, 1);
    });
    if (telling.contains(call->op_index) && call->op_index < finding.program.ops.size()) {
      lines.push_back(to_text(finding.program.ops[call->op_index], finding.program) + ": " +
                      call_text(call->record, static_cast<std::size_t>(next - call)));
    }
    call = next;
  }
  if (lines.size() > kMostCalls) {
    lines.erase(lines.begin() + kMostCalls / 2 + 1, lines.end() - kMostCalls / 2);
    lines[kMostCalls / 2] = "...";
  }
  return lines;
}

std::string asides_text(const Finding& finding) {
  std::string text;
  if (!finding.recurs)
    text += "# It did not happen again, so it may be a race. It is not shrunk.\n";
  for (const Violation& other : finding.others)
    text += fmt::format("# Also {}: {}\n", name_of(other.invariant), printable(other.message));
  const std::vector<std::string> calls = telling_calls(finding);
  if (!calls.empty()) text += "# Driver calls:\n";
  for (const std::string& call : calls) text += "#   " + call + "\n";
  return text;
}

std::string finding_file(const Finding& finding) {
  const Violation& violation = finding.violation;
  std::string text = fmt::format("# {}: {}\n# At {}. Needs {} injected fault. Cause: {}\n",
                                 name_of(violation.invariant), printable(violation.message),
                                 where(finding.program, violation),
                                 finding.needs_fault() ? "an" : "no", finding.diagnosis.cause);
  for (const auto& [what, frames] : finding.diagnosis.stacks) {
    text += fmt::format("# {} at:\n{}", what, stack_text(frames, "#   "));
  }
  return text + asides_text(finding) + to_text(finding.program);
}

std::string verdict_text(const Check& check) {
  const std::size_t count = check.new_findings();
  std::string verdict =
      fmt::format("{} {}finding{} in", count == 0 ? "no" : std::to_string(count),
                  count == check.findings.size() ? "" : "new ", count == 1 ? "" : "s");
  if (count == 0 && check.incomplete) verdict = "not finished, after";
  const Scope& scope = check.scope;
  const std::size_t causes = std::ranges::count(check.causes(), false, &Cause::is_accepted);
  return fmt::format(
      "{} {} programs and {} checked calls ({:.1f} s, {:.0f} calls a second, seed {}){}", verdict,
      scope.programs, scope.operations, check.seconds,
      static_cast<double>(scope.operations) / check.seconds, check.seed,
      causes == 0 ? "" : "; " + counted(causes, "cause"));
}

std::string check_text(const Check& check) {
  // A terminal is no place for a program of thousands of operations.
  constexpr int kMostLines = 120;
  std::string text;
  for (const Cause& cause : check.causes()) {
    text += fmt::format("Cause {} ({})\n", cause.name(), cause.remark());
    for (const SavedFinding* saved : cause.findings) {
      text += fmt::format("{} {}, saved as {}\n", saved->accepted ? "Accepted" : "FINDING",
                          saved->finding.id, printable(saved->path));
      if (saved->accepted) continue;
      const std::string file = finding_file(saved->finding);
      std::string_view rest = file;
      const bool is_first = saved == cause.findings.front();
      for (int count = is_first ? kMostLines : 1; count != 0 && !rest.empty(); --count)
        text += fmt::format("  {}\n", take_line(rest));
      if (is_first && !rest.empty()) text += "  ...\n";
    }
    text += "\n";
  }
  return fmt::format("{}{}{}: {}\n", text, scope_text(check.scope), printable(check.title),
                     verdict_text(check));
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
  if (check.incomplete) {
    ++tests;
    cases += fmt::format(
        "  <testcase classname=\"vmmref.check\" name=\"finished\"><error "
        "message=\"{}\"/></testcase>\n",
        escape_markup(*check.incomplete));
  }
  std::string scope;
  const std::string lines = scope_text(check.scope);
  for (std::string_view rest = lines; !rest.empty();)
    scope += escape_markup(take_line(rest)) + "\n";
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="vmmref check {}" tests="{}" failures="{}" errors="{}" time="{:.1f}">
{}  <system-out>{}{} programs, {} checked calls</system-out>
</testsuite>
)",
                     escape_markup(check.subject), tests, failures, check.incomplete ? 1 : 0,
                     check.seconds, cases, scope, check.scope.programs, check.scope.operations);
}

}  // namespace vmmref
