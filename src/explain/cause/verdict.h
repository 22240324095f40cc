// Whose fault an OOM is.
#pragma once

#include "explain/explanation.h"
#include "trace/message/oom_message.h"
#include "trace/trace.h"

namespace vmmref {

/// From the explanation's request, layout and growth, fills in its books, verdict, headline,
/// reasons, capacity and causes. What its books already say of the device is kept. `has_failed` is
/// false for a request that the user only asks about.
void judge_request(const Trace& trace, Explanation& explanation,
                   std::optional<Bytes> capacity_bytes, bool has_failed);

/// The same for a trace with no request to judge, from its peak.
void judge_headroom(Explanation& explanation, std::optional<Bytes> capacity_bytes);

/// The same for a message, whose request `out` has. `is_exact` if that came from the user, as the
/// capacity `given` does.
void judge_message(const OomMessage& message, Explanation& out, std::optional<Bytes> given,
                   bool is_exact);

Books books_of(const OomMessage& message);

}  // namespace vmmref
