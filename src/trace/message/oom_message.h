// What an error message says of an OOM.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "vmmref/driver.h"

namespace vmmref {

/// A size that was rounded for printing.
struct Figure {
  Bytes bytes = 0;
  /// The truth is within this of it.
  Bytes slack = 0;

  Bytes least() const { return bytes - std::min(bytes, slack); }
  Bytes most() const { return bytes + slack; }
  bool agrees_with(Figure other) const {
    return least() <= other.most() && other.least() <= most();
  }
  Figure operator+(Figure other) const { return {bytes + other.bytes, slack + other.slack}; }
  /// Not below 0.
  Figure operator-(Figure other) const {
    return {bytes - std::min(bytes, other.bytes), slack + other.slack};
  }
};

struct OomMessage {
  enum class Source : std::uint8_t {
    torch,
    /// With backend:cudaMallocAsync.
    torch_async,
    torch_summary,
    paddle,
    /// The allocator of TensorFlow and JAX, with its dump; and their exceptions.
    bfc,
    xla,
    rmm,
    cupy,
    /// Some call of CUDA's failed, and no allocator says more.
    cuda,
  };

  Source source = Source::torch;
  /// For PyTorch: "CUDA", "HIP", "XPU" or "NPU".
  std::string backend = "CUDA";
  /// In the log, from 1.
  std::uint64_t line = 0;
  std::optional<int> rank{}, device{};
  /// The log shows that the job went on.
  bool survived = false;
  /// It ends a traceback; and one that starts at the top of the program, so nothing seems to have
  /// caught it.
  bool was_raised = false, reached_top = false;

  // No figure is above 2^60.
  /// PyTorch names the segment that it wanted, and not the request.
  std::optional<Figure> request{};
  /// Of the device, or of BFC's share of it.
  std::optional<Figure> total{}, free{};
  /// `allocated` includes the free blocks of private pools, and `cached` is all other free blocks.
  std::optional<Figure> allocated{}, private_pools{}, cached{}, largest_free{};
  std::optional<Figure> limit{};
  /// All that this process has on the device; and the same for some that may include this one.
  std::optional<Figure> own_process{};
  std::vector<Figure> processes{};

  /// Of the Python traceback before it, innermost first; and the one of them to show.
  std::vector<std::string> stack{};
  std::string site{};
};

struct MessageLog {
  /// The last thousand at most, in order. An OOM that is printed twice is one.
  std::vector<OomMessage> messages{};
  std::uint64_t dropped_messages = 0;
};

}  // namespace vmmref
