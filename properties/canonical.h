#pragma once

#include <string>

#include "oracle/judge/runner.h"

namespace vmmref {

/// The state of device 0 with all that cannot affect the allocator's future taken out: handles are
/// unnamed, tickets are replaced by what they compare as, and counters, tags and clocks are
/// dropped. Of the mock it keeps what the allocator can learn by asking: whether each stream, and
/// each event, has finished. Asking for that changes the mock's order of work, so nothing may run
/// afterwards but the closing checks.
std::string canonical_state(Runner& runner, StreamId streams);

}  // namespace vmmref
