// Where a subject was at the moments that may explain a violation. Only a traced run has these.
#pragma once

#include <array>

#include "vmmref/mock_driver.h"

namespace vmmref {

/// In place of a module's path, Python code has this, its function, this again, and its file. Its
/// offset is its line.
inline constexpr char kPythonMark = '\n';

/// An instruction, as the offsets that a symbolizer takes.
struct CodeAddress {
  /// An index into RunResult::modules.
  std::uint64_t module : 8;
  std::uint64_t offset : 56;
  /// Where the function that holds it starts.
  std::uint64_t function_offset;

  bool operator==(const CodeAddress&) const = default;
};

/// Innermost first, and only the subject's own frames.
struct RawStack {
  std::size_t depth = 0;
  std::array<CodeAddress, 24> frames{};

  bool operator==(const RawStack&) const = default;
};

struct Sighting {
  enum class Kind {
    /// The step calls this exported function, or a monitor asks it something afterwards.
    entered,
    asked,
    /// A driver call returns, or the mock notes something wrong with one.
    call,
    note,
    thrown,
    /// The step's last free of host memory, if no driver call followed.
    host_free,
    /// The free of host memory that was written to afterwards, or freed again.
    misused_free,
    /// A crash or an exit, or one of several samples of a hang.
    death,
    /// A thread is part of a deadlock, or has slept through a long wait.
    stuck,
  };

  Kind kind = Kind::entered;
  /// How many steps had begun.
  std::uint64_t step = 0;
  CallRecord call{};
  RawStack stack{};
  /// Of the exported function: its name in subject.h without the prefix. Or the name of a stuck
  /// thread.
  std::array<char, 24> function{};
};

}  // namespace vmmref
