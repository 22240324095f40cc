// What `vmmref run --sweep` prints.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "oracle/isolate/ending.h"
#include "report/check_report.h"
#include "report/run_report.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return c < 0x80 && (std::isalnum(c) != 0 || std::strchr("_-+=.,:/@%", c) != nullptr);
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  // A control character must not reach the terminal, and only this kind of quotes can spell one.
  const bool needs_escapes = printable(word) != word;
  std::string quoted = needs_escapes ? "$'" : "'";
  for (const unsigned char c : word) {
    if (needs_escapes && !is_plain(c)) {
      quoted += fmt::format("\\x{:02x}", c);
    } else {
      quoted += c == '\'' ? R"('\'')" : std::string(1, char(c));
    }
  }
  return quoted + "'";
}

std::string group_text(const CommandSweep::Group& group, const CommandSweep& sweep) {
  const std::string head =
      fmt::format("{} ({}): {}\n", group.cause, counted(group.faults.size(), "run"),
                  fmt::join(group.details, "; "));
  if (!group.is_finding)
    return fmt::format("{}  as with --fail {}\n", head, flag_of(sweep, group.faults[0]));
  return fmt::format("FINDING {}{}  {}\n", head, stack_text(group.stack, "  "),
                     rerun(sweep, group.faults[0]));
}

}  // namespace

std::string flag_of(const CommandSweep& sweep, const ProcessFault& armed) {
  return fault_flag(armed.fault) +
         (sweep.plain.calls.size() > 1 ? fmt::format(" --process {}", armed.process) : "");
}

std::string rerun(const CommandSweep& sweep, const ProcessFault& armed) {
  std::string line = "vmmref run";
  for (const std::string& flag : sweep.flags) line += " " + shell_word(flag);
  line += " --fail " + flag_of(sweep, armed) + " --";
  for (const std::string& word : sweep.command) line += " " + shell_word(word);
  return line;
}

std::string sweep_text(const CommandSweep& sweep) {
  std::string text;
  if (!sweep.plain.timed_out) text = "With no fault:\n" + run_text(sweep.plain);
  if (const std::string said = last_words(sweep.plain.output);
      !sweep.can_be_swept() && !said.empty())
    text += "It said" + said + "\n";
  for (const CommandSweep::Group& group : sweep.groups)
    text += (group.is_finding || &group == &sweep.groups[sweep.findings()] ? "\n" : "") +
            group_text(group, sweep);
  if (sweep.can_be_swept()) {
    const bool is_sample = sweep.tried() < sweep.calls;
    text += fmt::format(
        "\nFailed {} of {} in {:.1f} s{}: {}{}.\n", sweep.tried(), counted(sweep.calls, "call"),
        sweep.seconds,
        is_sample ? fmt::format(", a sample within --seconds {}", sweep.budget_seconds) : "",
        counted(sweep.findings(), "finding"),
        sweep.plain.failed() ? ", besides what goes wrong with no fault" : "");
  }
  const std::string shortfall = sweep.shortfall();
  return shortfall.empty() ? text : text + "The sweep is incomplete: " + shortfall + ".\n";
}

}  // namespace vmmref
