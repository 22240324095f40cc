// Reduces a long trace to the few operations that make an allocator run out where it need not.
#pragma once

#include <functional>
#include <optional>

#include "explain/explanation.h"
#include "oracle/judge/execute.h"

namespace vmmref {

/// Unset if the subject has no OOM that the reference avoids. Otherwise a program with the same
/// capacity and settings, whose last request is the one that failed: the subject runs out there and
/// only there, and the reference, moving nothing, serves all. Its first block may be ballast, which
/// stands for what was taken out. It fails for the same cause, which is found by trial unless it is
/// given. To stop early, answer false from `keep_going`.
std::optional<Program> shrink_avoidable_oom(const Program& program, const Executor& subject,
                                            const std::function<bool()>& keep_going,
                                            std::optional<OomCause> cause = {});

}  // namespace vmmref
