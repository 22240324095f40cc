#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace vmmref {

/// A copy of all that this process can write to, but for its stack and shared memory. Putting it
/// back resets any subject as a new fork would, in a tenth of the time and with no help from it.
/// It must lie on the stack, and belongs to a process with one thread.
class MemoryImage {
 public:
  /// False if there is too much to copy, as under a sanitizer.
  bool take();
  /// Whether the process has gained or lost no mapping, thread, open file or child since, none of
  /// which restore() would undo.
  bool is_enough() const { return outline() == outline_; }
  /// Nothing that was allocated since take() may be used afterwards.
  void restore() const;

 private:
  using Outline = std::array<long, 3>;
  Outline outline() const;

  int statm_ = -1;
  std::vector<std::span<char>> regions_;
  char* copy_ = nullptr;
  Outline outline_{};
};

}  // namespace vmmref
