// Which source lines hold the memory, and where it is heading.
#pragma once

#include <set>

#include "explain/explanation.h"
#include "trace/trace.h"

namespace vmmref {

/// Names a block by the innermost line of the user's own code. A line that only starts a library,
/// as `trainer.train()` does, would stand for nearly everything, so there the library's lines are
/// named.
class Lines {
 public:
  /// Finds such lines among the blocks that are live just before that event.
  void consider(const Trace& trace, std::size_t event);
  /// Into the trace's sites.
  std::uint32_t site_of(const Trace& trace, std::uint32_t stack) const;
  /// A block without frames is named by its size.
  std::string label_of(const Trace& trace, const Trace::Block& block) const;

 private:
  std::set<std::string> launchers_;
};

/// Fills in `pinning`, `largest` and the sites of the pieces from the explanation's layout.
void find_holders(const Trace& trace, const Lines& lines, Explanation& explanation);

/// The groups that hold more at each step of the job's loop, up to that event. The most first.
std::vector<Explanation::Growth> find_growth(const Trace& trace, const Lines& lines,
                                             std::size_t end);

/// The most that would have been live in the rest of the step that the failure at that event cut
/// short. It is an estimate. Unset if no earlier step shows a need for more.
std::optional<Bytes> foresee_peak(const Trace& trace, std::size_t failure);

/// The groups that changed most. Each trace is taken at the OOM that ended it, or else at its end.
std::vector<Explanation::Change> find_difference(const Trace& before, const Trace& after);

inline constexpr std::size_t kMostGroups = 6;

}  // namespace vmmref
