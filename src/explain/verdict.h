// Whose fault an OOM is.
#pragma once

#include "explain/explanation.h"

namespace vmmref {

/// From the explanation's request and layout, fills in its verdict, headline, reasons and capacity.
/// `has_failed` is false for a request that the user only asks about.
void judge_request(Explanation& explanation, std::optional<Bytes> capacity_bytes, bool has_failed);

/// The same for a trace with no request to judge, from its peak.
void judge_headroom(Explanation& explanation, std::optional<Bytes> capacity_bytes);

}  // namespace vmmref
