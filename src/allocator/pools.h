#pragma once

#include <vector>

#include "allocator/arena.h"
#include "allocator/backing.h"

namespace vmmref {

/// Where placement meets backing: a device's arenas, side by side in one reservation.
///
/// Invariant: every page that a live or held block touches is backed, and every backed page lies in
/// an arena. A backed page inside a clean block is idle.
struct Pools {
  enum class Source { create_only, create_then_idle, idle_then_create };

  /// Makes sure that all of the pages are backed. If it cannot, it takes no idle page, but keeps
  /// the handles that it created as spares for the next attempt.
  Outcome provide(Context& context, Pages pages, Source source);
  /// Unmaps every idle page.
  Outcome vacate_idle(Context& context);

  Backing backing;
  /// The main pool, then the small one. None while no addresses are reserved.
  std::vector<Arena> arenas{};
};

}  // namespace vmmref
