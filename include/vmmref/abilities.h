#pragma once

namespace vmmref {

/// The optional parts of its interface that a subject has.
struct Abilities {
  bool trim = false;
  bool stats = false;
  bool record_stream = false;
  bool free_space = false;
  bool pools = false;
};

}  // namespace vmmref
