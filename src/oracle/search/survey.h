// A first look at somebody else's allocator, before programs are generated for it.
#pragma once

#include "oracle/judge/execute.h"
#include "program/generate/profile.h"

namespace vmmref {

/// Learns what the subject can do, the steps in which it grows and the calls that it makes.
/// `header` has the settings and limits to run it with. Throws InputError if its first small
/// allocation fails, which is a set-up error and no finding.
Profile::Library survey(const Executor& execute, const Program& header);

}  // namespace vmmref
