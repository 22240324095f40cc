#pragma once

namespace vmmref {

/// The optional parts of its interface that a subject has.
struct Abilities {
  bool trim = false;
  bool stats = false;
  bool record_stream = false;
  bool free_space = false;
  bool pools = false;
  /// Whether its peaks start again at reset_peaks, and whether its listed blocks have groups.
  bool reset_peaks = false;
  bool block_groups = false;
};

}  // namespace vmmref
