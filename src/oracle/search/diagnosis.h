// From a traced run to the stacks of a violation, and a name for the fault behind it.
#pragma once

#include <functional>

#include "oracle/run/result.h"

namespace vmmref {

struct Frame {
  /// Empty or 0 for what the library has no symbols or no debug information for.
  std::string function{};
  std::string file{};
  int line = 0;
  std::string module{};
  std::uint64_t offset = 0;
  /// Where its function starts.
  std::uint64_t function_offset = 0;
};

struct Stack {
  /// Such as "cuMemMap was made to fail".
  std::string what;
  /// Innermost first, with inlined functions.
  std::vector<Frame> frames;
};

/// Gives the frames of a stack; `modules` is RunResult::modules.
using Symbolizer =
    std::function<std::vector<Frame>(const RawStack&, const std::vector<std::string>& modules)>;

struct Diagnosis {
  /// WHAT@FUNCTION, or WHAT@any if no function stands out. Findings of one fault share it.
  std::string cause;
  /// The most telling one first.
  std::vector<Stack> stacks{};
  /// Where several calls were made to fail, the causes that those before the last would give.
  std::vector<std::string> earlier_causes{};
  /// The function that made an illegal or unordered call, if that is what went wrong.
  std::string caller{};

  bool names_a_function() const { return !cause.ends_with("@any"); }
};

/// `violation` is one of the run's. Without a symbolizer or sightings there are no stacks.
Diagnosis diagnose(const RunResult& run, const Violation& violation, const Symbolizer& symbolize);

/// The cause of what a program much like the violation's own violates, if that would explain it.
std::optional<std::string> cause_in_relative(const RunResult& relative, const Violation& violation,
                                             const Symbolizer& symbolize);

/// The short name of the innermost function that is the subject's own; "any" if there are no
/// frames. A reporter is one such as `check_or_die`.
std::string culprit_among(const std::vector<Frame>& frames, bool skip_reporters);

/// Without its return type, namespaces, template arguments and parameters: "Pool::grow".
std::string short_name(const Frame& frame);

}  // namespace vmmref
