#include "report/run_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr const char* kNoRacesOnGpu = "a GPU does not say how its work was ordered";

std::string tally_lines(std::string_view label, const Tally& tally) {
  std::string text;
  for (const auto& [message, count] : tally) {
    text += fmt::format("{}: {}{}\n", label, printable(message),
                        count == 1 ? "" : fmt::format(" ({} times)", count));
  }
  return text;
}

std::string leak_line(const Leak& leak, bool name_process) {
  return fmt::format("leak: {} on device {}{}\n", ledger_text(leak.ledger), leak.device,
                     name_process ? fmt::format(" in process {}", leak.process) : "");
}

std::string ending_line(const RunReport& report) {
  const std::string ending =
      report.signal == 0
          ? fmt::format("exited with status {}", report.exit_status)
          : fmt::format("was killed by signal {} ({})", report.signal, strsignal(report.signal));
  return fmt::format("vmmref run: the command {} after {}{}\n", ending,
                     counted(report.driver_calls, "driver call"),
                     report.gpu ? " on " + printable(*report.gpu) : "");
}

std::string still_running_text(const RunReport& report) {
  return counted(report.processes_still_running, "process", "es") + " still running";
}

std::string why_nothing_was_judged(const RunReport& report) {
  if (report.processes == 0)
    return report.gpu ? "the command never called CUDA" : "the command never called the stand-ins";
  return report.unmodelled.empty()
             ? "the command made no call on memory, streams or events"
             : "the command made no modelled call on memory, streams or events";
}

std::string verdict_lines(const RunReport& report) {
  const std::vector<std::string> judged = judged_checks(report);
  if (judged.empty()) return "Nothing was checked: " + why_nothing_was_judged(report) + ".\n";
  std::string text = fmt::format("judged: {}, in {} on memory, streams or events\n",
                                 fmt::join(judged, ", "), counted(report.judged_calls, "call"));
  if (report.has_findings()) return text;
  if (report.judged_calls_of_ended == 0) {
    return text +
           "Too little was checked: every process that made those calls outlived the command. "
           "Make the command wait for them.\n";
  }
  if (report.has_foreign_runtime())
    return text + "Too little was checked: a CUDA runtime in the command could not be reached.\n";
  return text + fmt::format("No misuse{} or leak{}{}.\n", report.gpu ? "" : ", race",
                            report.unmodelled.empty() ? "" : " in what is modelled",
                            report.processes_still_running == 0 ? "" : " so far");
}

}  // namespace

std::string fault_flag(const Fault& fault) {
  return fmt::format("{}:{}{}", name_of(fault.call), fault.nth, fault.persistent ? "+" : "");
}

std::vector<std::string> judged_checks(const RunReport& report) {
  std::vector<std::string> checks;
  if (report.judged_calls != 0 || !report.misuse.empty()) checks.emplace_back("misuse");
  if (report.judged_calls != 0 && !report.gpu) checks.emplace_back("races");
  if (report.judged_calls_of_ended != 0) checks.emplace_back("leaks");
  return checks;
}

std::vector<SkippedInRun> skipped_in(const RunReport& report) {
  std::vector<SkippedInRun> list;
  if (report.judged_calls == 0) {
    const std::string why = why_nothing_was_judged(report);
    if (report.misuse.empty()) list.push_back({"misuse", why});
    list.push_back({"races", why});
    list.push_back({"leaks", why});
  } else if (report.processes_still_running != 0) {
    list.push_back({"leaks", still_running_text(report)});
  }
  if (report.gpu && report.judged_calls != 0) list.push_back({"races", kNoRacesOnGpu});
  for (const auto& entry : report.unmodelled) list.push_back({entry.first, "not modelled"});
  for (const std::string& fault : report.faults_not_fired) {
    list.push_back({"--fail " + fault, "never fired"});
  }
  if (report.kernels != 0) list.push_back({"kernels", "they do not run on the stand-ins"});
  return list;
}

std::string run_text(const RunReport& report) {
  std::string text = ending_line(report);
  text += tally_lines("misuse", report.misuse) + tally_lines("race", report.races);
  for (const Leak& leak : report.leaks) text += leak_line(leak, report.processes > 1);
  text += tally_lines("not modelled (our limit)", report.unmodelled);
  text += tally_lines("excused", report.excused);
  for (const std::string& fault : report.faults_not_fired) {
    text += fmt::format("never fired: --fail {}\n", printable(fault));
  }
  if (report.processes_still_running != 0) {
    text += "not checked for leaks: " + still_running_text(report) + "\n";
  }
  text += verdict_lines(report);
  if (report.gpu) return text + fmt::format("skipped: races, as {}\n", kNoRacesOnGpu);
  if (report.kernels == 0) return text + "Kernels do not run on the stand-ins.\n";
  return text + fmt::format("Kernels do not run on the stand-ins: {} did not run.\n",
                            counted(report.kernels, "launch", "es"));
}

}  // namespace vmmref
