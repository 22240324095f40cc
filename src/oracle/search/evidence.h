// Picks out the sightings of a traced run that bear on one violation.
#pragma once

#include "oracle/run/result.h"

namespace vmmref {

struct Clue {
  /// A sentence's start, such as "the memory was acquired".
  std::string what;
  RawStack stack;
  /// The driver call, if it is one.
  Call call = Call::any;
  /// Whether it is of an exception or a death, which often lie in a helper that many share.
  bool is_failure = false;
  bool is_host_free = false;
};

struct Evidence {
  /// Where the subject was caught in the act.
  std::optional<Clue> act;
  /// The further threads of a deadlock.
  std::vector<Clue> others;
  /// Each place at which a call was made to fail, the latest last.
  std::vector<Clue> injected;
  /// Where what leaks, or the memory that the violation is about, came from.
  std::optional<Clue> origin;
  /// Of a handle that leaks, where it was unmapped and could have been released.
  std::optional<Clue> unmapped;
  /// In the step: its last driver call and, if that came later, its last free of host memory.
  /// Without either, where it was entered.
  std::optional<Clue> last_call, last_seen;
  /// The function whose answer showed the violation.
  std::optional<Clue> asked;
};

Evidence evidence_of(const RunResult& run, const Violation& violation);

}  // namespace vmmref
