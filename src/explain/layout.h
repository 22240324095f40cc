// Where a trace's blocks lay at one moment, and what kept free memory from the driver.
#pragma once

#include <optional>
#include <vector>

#include "explain/explanation.h"
#include "trace/trace.h"

namespace vmmref {

/// The blocks that are live just before that event.
std::vector<BlockId> live_before(const Trace& trace, std::size_t event);

/// Unset if the trace has no segments, or a live block lies in none.
std::optional<Layout> recorded_layout(const Trace& trace,
                                      const std::vector<Trace::Segment>& segments,
                                      std::vector<BlockId> live);

/// The recorded layout just before that event if there is one, and else the reference's.
Layout layout_before(const Trace& trace, std::size_t event);

/// The part of a hole that cannot go back to the driver.
Bytes stuck_bytes(const Layout::Segment& segment, const Layout::Piece& hole);

/// The private pool of the request that failed at this event, or 0. Older versions of PyTorch do
/// not record it, and then it follows from the layout at that moment.
PoolId pool_of_request(const Trace& trace, const Layout& layout, std::size_t event);

}  // namespace vmmref
