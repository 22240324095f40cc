// What to do about an OOM.
#pragma once

#include <functional>

#include "explain/explanation.h"
#include "trace/trace.h"

namespace vmmref {

/// One way to run the job again under PyTorch.
struct Rerun {
  std::string settings;
  Bytes capacity_bytes = 0;
  /// Into the trace's sites: empty the cache before each request of this line. 0 for none.
  std::uint32_t trim_site = 0;
};
/// Whether the trace fits.
using Replayer = std::function<bool(const Rerun&)>;

/// Fills in `advice` and `will_not_help`. `trace` is null for a message. Without a replayer nothing
/// is tested, and only what is likely to help is given.
void advise(const Trace* trace, const Replayer& fits, Explanation& explanation);

}  // namespace vmmref
