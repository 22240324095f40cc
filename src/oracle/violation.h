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
};

/// The arguments are formatted only if the claim is false.
template <class... Args>
void require(bool holds, Invariant invariant, fmt::format_string<const Args&...> problem,
             const Args&... args) {
  if (!holds) [[unlikely]] {
    throw Violation{invariant, fmt::format(problem, args...)};
  }
}

}  // namespace vmmref
