#include "report/replay_report.h"

#include <fmt/core.h>

#include "program/operations.h"
#include "program/text_file.h"
#include "report/scope.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

std::string indented(std::string_view text) {
  std::string lines;
  while (!text.empty()) lines += "  " + printable(take_line(text)) + "\n";
  return lines;
}

std::string heading(const Replay& replay) {
  const Loaded& input = replay.input;
  std::string text = fmt::format("{}: {}, ", printable(replay.path), input.format);
  text += input.trace ? fmt::format("{} events on device {}\n", input.trace->source_events,
                                    input.trace->source_device)
                      : fmt::format("{} operations\n", input.program.ops.size());
  text += fmt::format("{} on the {} driver", printable(replay.subject), replay.driver);
  if (replay.result.capacity_bytes != 0)
    text += ", capacity " + rounded_size_text(replay.result.capacity_bytes);
  if (!input.program.config.empty()) text += ", " + printable(input.program.config);
  return text + "\n";
}

std::string figures(const RunResult& result) {
  const Stats stats = total(result.stats);
  const auto peak = [](std::string_view name, Bytes bytes) {
    return fmt::format("  peak {:<10}{:>11}  {:>14} bytes", name, rounded_size_text(bytes), bytes);
  };
  std::string text = peak("requested", result.peak_requested_bytes) + "\n" +
                     peak("allocated", stats.allocated_bytes.peak) + "\n" +
                     peak("reserved", stats.reserved_bytes.peak);
  if (result.peak_requested_bytes != 0) {
    text +=
        fmt::format("  ({:.3f} x requested)", static_cast<double>(stats.reserved_bytes.peak) /
                                                  static_cast<double>(result.peak_requested_bytes));
  }
  return text + fmt::format("\n  OOMs {}, remaps {}, compactions {}, driver calls {}\n",
                            result.ooms, stats.remaps, stats.compactions, result.driver_calls);
}

}  // namespace

Stats total(const std::vector<Stats>& devices) {
  Stats sum;
  for (const Stats& stats : devices) {
    for (const auto gauge :
         {&Stats::requested_bytes, &Stats::allocated_bytes, &Stats::reserved_bytes}) {
      (sum.*gauge).current += (stats.*gauge).current;
      (sum.*gauge).peak += (stats.*gauge).peak;
    }
    for (const auto count : {&Stats::growths, &Stats::remaps, &Stats::remapped_bytes,
                             &Stats::compactions, &Stats::moved_bytes, &Stats::retries}) {
      sum.*count += stats.*count;
    }
  }
  return sum;
}

std::string where(const Program& program, std::size_t op_index) {
  if (op_index >= program.ops.size())
    return has_threads(program) ? "the end" : "the end, with everything freed and trimmed";
  const std::string op = to_text(program.ops[op_index], program);
  if (op_index < program.lines.size())
    return fmt::format("line {} ({})", program.lines[op_index], op);
  return fmt::format("operation {} ({})", op_index + 1, op);
}

std::string where(const Program& program, const Violation& violation) {
  const Op* added = violation.added_op();
  if (added == nullptr) return where(program, violation.op_index);
  const bool closing = violation.op_index >= program.ops.size();
  return fmt::format("{}{}, where the checks added '{}'", closing ? "the end" : "",
                     closing ? "" : where(program, violation.op_index), to_text(*added, program));
}

std::string replay_text(const Replay& replay) {
  const RunResult& result = replay.result;
  const Program& program = replay.input.program;
  std::string text = heading(replay);
  if (!result.stats.empty()) text += figures(result);
  const auto tell = [&](const std::string& title, const auto& at, std::string_view message) {
    text += fmt::format("{} at {}:\n{}", title, where(program, at), indented(message));
  };
  if (const auto& oom = result.first_oom) {
    tell(result.ooms == 1 ? "OOM" : fmt::format("The first of {} OOMs", result.ooms), oom->op_index,
         oom->message);
  }
  if (const auto& error = result.first_error) {
    tell(result.errors == 1 ? "Error" : fmt::format("The first of {} errors", result.errors),
         error->op_index, error->message);
  }
  for (const Violation& violation : result.violations) {
    tell(fmt::format("{} of {}", result.violation_expected ? "Expected violation" : "VIOLATION",
                     name_of(violation.invariant)),
         violation, violation.message);
  }
  for (const Remark& unmet : result.unmet) tell("UNMET", unmet.op_index, unmet.message);
  text += scope_text(scope_of(result));
  if (result.violations.empty())
    text += fmt::format("No violation in {} checked calls.\n", result.operations);
  return text;
}

}  // namespace vmmref
