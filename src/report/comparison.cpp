// What `vmmref compare` prints.
#include <algorithm>

#include "program/text_file.h"
#include "report/replay_report.h"
#include "report/scope.h"
#include "vmmref/text.h"

namespace vmmref {

std::string comparison_text(const Comparison& comparison) {
  const auto label = [](const Comparison::Row& row) {
    return printable(row.config.empty() ? row.subject : row.subject + " " + row.config);
  };
  std::size_t width = 0;
  for (const Comparison::Row& row : comparison.rows) width = std::max(width, label(row).size());
  const RunResult& reference = comparison.reference();
  std::string text = fmt::format(
      "{}: capacity {}, peak requested {}\n{:<{}}  peak reserved  x requested  OOMs  avoidable  "
      "driver calls\n",
      printable(comparison.path), rounded_size_text(reference.capacity_bytes),
      rounded_size_text(reference.peak_requested_bytes), "", width);
  std::string notes;
  std::string scopes;
  for (const Comparison::Row& row : comparison.rows) {
    const RunResult& result = row.result;
    const Bytes reserved = total(result.stats).reserved_bytes.peak;
    text += fmt::format("{:<{}}  {:>13}  {:>11.3f}  {:>4}  {:>9}  {:>12}\n", label(row), width,
                        rounded_size_text(reserved),
                        static_cast<double>(reserved) /
                            static_cast<double>(std::max<Bytes>(reference.peak_requested_bytes, 1)),
                        result.ooms, avoidable_ooms(result, reference).size(), result.driver_calls);
    for (const Violation& violation : result.violations) {
      notes += fmt::format("{} violates {}: {}\n", label(row), name_of(violation.invariant),
                           printable(violation.message));
    }
    if (result.stopped) notes += label(row) + " did not get to the end.\n";
    scopes += fmt::format("{}, in {} checked calls:\n", label(row), result.operations);
    const std::string lines = scope_text(scope_of(result));
    for (std::string_view rest = lines; !rest.empty();)
      scopes += fmt::format("  {}\n", take_line(rest));
  }
  return text + "An avoidable OOM is a request that the reference serves.\n" + notes + "\n" +
         scopes;
}

}  // namespace vmmref
