// The input is a pickle, and perhaps a PyTorch memory snapshot.
#include "harness.h"
#include "trace/document/pickle.h"
#include "trace/torch/torch_snapshot.h"

namespace vmmref::fuzz {
namespace {

/// The program parser refuses a double free, a stream out of range and the like, so the round trip
/// also shows that the import is well formed.
void check(const Trace& trace) {
  for (const std::string& warning : trace.warnings) require_printable(warning);
  require_round_trip(to_program(trace));
}

}  // namespace

void test_one(std::string_view input) {
  // The reader must be safe whatever the guess, so the answer is not used.
  static_cast<void>(looks_like_pickle(input));
  const Document document = read_pickle(input);
  for (const Trace& trace : import_torch_snapshot(document)) check(trace);
  check(import_torch_snapshot(document, 1).front());
}

}  // namespace vmmref::fuzz
