// The input is a snapshot as JSON, or whatever else load_bytes() takes it for.
#include "harness.h"
#include "trace/load.h"

namespace vmmref::fuzz {

void test_one(std::string_view input) {
  const Loaded loaded = load_bytes(std::string(input));
  if (!loaded.trace) return;
  for (const std::string& warning : loaded.trace->warnings) require_printable(warning);
  require_round_trip(loaded.program);
}

}  // namespace vmmref::fuzz
