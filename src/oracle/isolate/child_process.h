#pragma once

#include "oracle/run/execute.h"

namespace vmmref {

/// Runs `inner` in a child process, whose own children end with it. A crash, a hang or unbounded
/// use of host memory becomes a violation of `terminates`. An InputError is thrown again here, and
/// a lack of host memory that is not the subject's doing is a std::bad_alloc.
Executor in_child(Executor inner);

/// The cause of a hang that may be no more than a long sleep.
inline constexpr const char* kAsleep = "asleep";

/// These end the child of in_child at once, for a subject that no exception may pass through.
[[noreturn]] void end_child_at_unmodelled(const char* what);
[[noreturn]] void end_child_at_too_many_calls(const char* what);

}  // namespace vmmref
