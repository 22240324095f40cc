#pragma once

#include <vector>

#include "allocator/pools.h"
#include "vmmref/allocator.h"

namespace vmmref {

/// Whether any movable block lies above where compact() would put it.
bool can_compact(const Pools& pools);

/// Slides each movable block down to the end of the one before it, stepping over pinned blocks
/// until it fits. A block whose new place cannot be backed stays. No work may be pending on the
/// device.
///
/// `moves` gets one entry for each block that moved, also on failure. The outcome is no_addresses
/// if the only trouble was that a block stayed for lack of addresses.
Outcome compact(Context& context, Pools& pools, std::vector<Move>& moves);

}  // namespace vmmref
