#include "report/run_report.h"

#include <fmt/format.h>

#include <cstring>

#include "vmmref/text.h"

namespace vmmref {
namespace {

std::string with_noun(std::uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string tally_lines(std::string_view label, const Tally& tally) {
  std::string text;
  for (const auto& [message, count] : tally) {
    text += fmt::format("{}: {}{}\n", label, printable(message),
                        count == 1 ? "" : fmt::format(" ({} times)", count));
  }
  return text;
}

std::string leak_line(const Leak& leak, bool name_process) {
  std::vector<std::string> parts;
  const Ledger& held = leak.ledger;
  if (held.held_bytes != 0) parts.push_back(rounded_size_text(held.held_bytes) + " of memory");
  if (held.address_bytes != 0) {
    parts.push_back(rounded_size_text(held.address_bytes) + " of reserved addresses");
  }
  if (held.events != 0) parts.push_back(with_noun(held.events, "event", "events"));
  return fmt::format("leak: {} on device {}{}\n", fmt::join(parts, ", "), leak.device,
                     name_process ? fmt::format(" in process {}", leak.process) : "");
}

std::string ending_line(const RunReport& report) {
  const std::string ending =
      report.signal == 0
          ? fmt::format("exited with status {}", report.exit_status)
          : fmt::format("was killed by signal {} ({})", report.signal, strsignal(report.signal));
  return fmt::format("vmmref run: the command {} after {}\n", ending,
                     with_noun(report.driver_calls, "driver call", "driver calls"));
}

}  // namespace

std::string run_text(const RunReport& report) {
  std::string text = ending_line(report);
  text += tally_lines("misuse", report.misuse) + tally_lines("race", report.races);
  for (const Leak& leak : report.leaks) text += leak_line(leak, report.processes > 1);
  text += tally_lines("not modelled (our limit)", report.unmodelled);
  for (const std::string& fault : report.faults_not_fired) {
    text += fmt::format("never fired: --fail {}\n", printable(fault));
  }
  if (report.processes_still_running != 0) {
    text += fmt::format("not checked for leaks: {} still running\n",
                        with_noun(report.processes_still_running, "process", "processes"));
  }
  if (report.processes == 0) {
    text +=
        "Nothing was checked: the command never called the stand-ins. If it links the CUDA "
        "runtime\n"
        "statically, as nvcc does by default, link it with -cudart shared.\n";
  } else if (report.driver_calls == 0 && report.misuse.empty()) {
    text += "Nothing was checked: the command made no call on memory, streams or events.\n";
  } else if (report.misuse.empty() && report.races.empty() && report.leaks.empty()) {
    text += report.unmodelled.empty() ? "No misuse, race or leak.\n"
                                      : "No misuse, race or leak in what is modelled.\n";
  }
  if (report.kernels == 0) return text + "Kernels do not run on the stand-ins.\n";
  return text + fmt::format("Kernels do not run on the stand-ins: {} did not run.\n",
                            with_noun(report.kernels, "launch", "launches"));
}

}  // namespace vmmref
