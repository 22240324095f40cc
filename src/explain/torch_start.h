#pragma once

#include "trace/trace.h"

namespace vmmref {

/// As to_program, for PyTorch's allocator under `settings`, or else those that the trace was
/// recorded with. Blocks are in their private pools. If the history starts late and the mode is the
/// recorded one, the program first rebuilds the segments and holes of that moment, with blocks that
/// it then frees, and resets the peaks. The trace's events are its last operations.
Program to_torch_program(const Trace& trace, const std::optional<std::string>& settings,
                         bool descending_addresses);

/// Whether most new segments lay below the one before, as the real driver's do. That matters, since
/// PyTorch takes the lowest of several free blocks of one size.
bool has_descending_addresses(const Trace& trace);

/// Operations that rebuild the state at the trace's last OOM and make that request. None if the
/// trace has no OOM, or no segments.
std::vector<Op> last_oom_alone(const Trace& trace);

}  // namespace vmmref
