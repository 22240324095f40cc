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

/// Fills in `pinning` and `largest` from the explanation's layout.
void find_holders(const Trace& trace, Explanation& explanation);

}  // namespace vmmref
