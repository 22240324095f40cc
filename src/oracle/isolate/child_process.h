#pragma once

#include <csignal>

#include "oracle/run/options.h"

namespace vmmref {

/// Does in a child what all of its runs need, such as loading the subject. False if a run after
/// that would not be the same as one in a new process.
using Preparation = std::function<bool()>;

/// Runs `inner` in a child process, whose own children end with it. A crash, a hang or unbounded
/// use of host memory becomes a violation of `terminates`. An InputError is thrown again here, and
/// a lack of host memory that is not the subject's doing is a std::bad_alloc.
///
/// With `prepare`, the runs that allow it share a child, for as long as that can be reset.
Executor in_child(Executor inner, Preparation prepare = {});

/// The way of a hang that may be no more than a long sleep.
inline constexpr const char* kAsleep = "asleep";
/// Asks a traced child for its stack.
inline constexpr int kSampleSignal = SIGPWR;

/// These end the child of in_child at once, for a subject that no exception may pass through.
[[noreturn]] void end_child_at_unmodelled(const char* what);
[[noreturn]] void end_child_at_too_many_calls(const char* what);

}  // namespace vmmref
