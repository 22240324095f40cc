// How far a reader has come through its input.
#pragma once

#include <functional>

#include "vmmref/driver.h"

namespace vmmref {

/// Both figures count the input after decompression and decoding; the total is 0 if it is not
/// known. May be empty.
using ReadProgress = std::function<void(Bytes done_bytes, Bytes total_bytes)>;

/// Passes progress on about once a MiB, so that a reader may tick for every item.
class ProgressTicker {
 public:
  /// `progress` must outlive the ticker.
  ProgressTicker(const ReadProgress& progress, Bytes total_bytes)
      : progress_(progress), total_bytes_(total_bytes) {}

  void tick(Bytes done_bytes) {
    if (done_bytes < due_bytes_) return;
    due_bytes_ = done_bytes + MiB;
    if (progress_) progress_(done_bytes, total_bytes_);
  }

 private:
  const ReadProgress& progress_;
  Bytes total_bytes_;
  Bytes due_bytes_ = MiB;
};

}  // namespace vmmref
