#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "program/invariant.h"

namespace vmmref {

/// A checker throws this. The runner catches it, and says which operation it belongs to.
struct Violation {
  Invariant invariant = Invariant::terminates;
  std::string message;
  /// An index into the program's operations; one past the last for the closing checks.
  std::size_t op_index = 0;
  /// One word that tells this way of breaking the invariant from others. It is part of a finding's
  /// id, which users store, so it never changes.
  std::string cause{};
};

struct Charge {
  constexpr Charge(Invariant broken, const char* way = "") : invariant(broken), cause(way) {}
  Invariant invariant;
  const char* cause;
};

/// The arguments are formatted only if the claim is false.
template <class... Args>
void require(bool holds, Charge charge, fmt::format_string<const Args&...> problem,
             const Args&... args) {
  if (!holds) [[unlikely]] {
    throw Violation{charge.invariant, fmt::format(problem, args...), 0, charge.cause};
  }
}

}  // namespace vmmref
