// The input is RMM's log.
#include "trace/table/rmm_log.h"

#include "harness.h"
#include "program/text_file.h"

namespace vmmref::fuzz {

void test_one(std::string_view input) {
  const Trace trace = import_rmm_log(normalize_text(input));
  for (const std::string& warning : trace.warnings) require_printable(warning);
  require_round_trip(to_program(trace));
}

}  // namespace vmmref::fuzz
