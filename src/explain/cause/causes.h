// From a verdict and the device's books to the causes of an OOM.
#pragma once

#include <fmt/core.h>

#include "explain/explanation.h"
#include "vmmref/text.h"

namespace vmmref {

/// What the books do not show.
struct Clues {
  /// For the verdict `capacity`: how much too much.
  Bytes lacking_bytes = 0;
  /// If the device had room for the request but not for its segment: the difference.
  Bytes segment_excess_bytes = 0;
  /// A cause that is proved, whatever its bytes: as by one free block that was large enough.
  std::optional<OomCause> proved{};
  /// The device had room, so what others held of it is beside the point.
  bool had_room = false;
};

/// Fills in the causes, with a reason for each, and the headline of `fragmentation`. The verdict,
/// capacity, books and growth must be there.
void name_causes(const Clues& clues, Explanation& out);

template <class... Sizes>
std::string with_sizes(const char* sentence, Sizes... sizes) {
  return fmt::format(fmt::runtime(sentence), rounded_size_text(sizes)...);
}

/// Sets the verdict `capacity` or `fragmentation` by the sum, and says the sum.
void compare_with_capacity(Bytes could_have, Clues& clues, Explanation& out);

}  // namespace vmmref
