// Makes a result of however a child's run ended.
#pragma once

#include "oracle/isolate/journal.h"
#include "oracle/isolate/watchdog.h"

namespace vmmref {

/// What the parent saw from outside.
struct Heard {
  std::string output;
  std::optional<Watchdog::Verdict> verdict;
  bool abandoned = false;
  int status = 0;
};

/// The line of a dying program's output that best says why, after ": "; or nothing.
std::string last_words(std::string_view output);

/// Throws as in_child says.
RunResult conclude(const Program& program, const Heard& heard, const Journal& journal,
                   const RunOptions& options);

}  // namespace vmmref
