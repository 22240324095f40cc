// What a subject that is linked into a libFuzzer target did in its child process, for the parent.
#pragma once

#include <span>

#include "oracle/judge/execute.h"

namespace vmmref::feedback {

/// The latest operands of one of the subject's comparisons, in a call about a block of this size.
struct Comparison {
  std::uint64_t left, right;
  Bytes request_bytes;
};

/// Comes before any child is started. `inner` is to run in the child.
Executor recording(Executor inner);
/// Moves the coverage of the runs since the last time into libFuzzer's counters.
void hand_over_coverage();
/// From all runs so far. Those with equal operands are unused.
std::span<const Comparison> comparisons();

}  // namespace vmmref::feedback
