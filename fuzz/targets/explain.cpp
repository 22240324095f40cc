// The input is any trace: the page of a plot, a profile, a snapshot. Its last OOM is diagnosed.
#include "explain/explain.h"
#include "explain/cause/advice.h"
#include "harness.h"
#include "program/text_file.h"
#include "report/explain/explain_report.h"
#include "trace/load.h"

namespace vmmref::fuzz {

void test_one(std::string_view input) {
  const Loaded loaded = load_bytes(std::string(input));
  if (!loaded.trace) return;
  Explanation explanation = diagnose(*loaded.trace, {.framework = Framework::torch});
  advise(&*loaded.trace, {}, explanation);
  const std::string report = explain_text(explanation);
  const bool is_decided =
      explanation.verdict == Verdict::capacity || explanation.verdict == Verdict::fragmentation;
  if (is_decided && explanation.causes.empty()) fail("a verdict has no cause", report);
  for (std::string_view rest = report; !rest.empty();) require_printable(take_line(rest));
}

}  // namespace vmmref::fuzz
