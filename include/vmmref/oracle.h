// The checks of docs/invariants.md, for use in one's own tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"
#include "vmmref/oracle_subject.h"
#include "vmmref/program.h"

namespace vmmref::oracle {

struct Problem {
  /// As in docs/invariants.md, such as "no-leak"; or "expect" for an unmet `expect` line.
  std::string invariant;
  std::string message;
  /// An index into the program's operations. Unset for the closing checks, and for inspect().
  std::optional<std::size_t> op_index{};
  /// That operation in the text form.
  std::string operation{};
};

struct Outcome {
  /// In order, and at most one of each invariant. They include those that the program expects.
  std::vector<Problem> violations{};
  std::vector<Problem> unmet{};
  /// Whether `vmmref replay` would exit with 0.
  bool passed = true;
  /// Whether the run reached its end, the subject could be trimmed there, and no lost device or
  /// failed call gave memory an excuse to stay held.
  bool leaks_checked = false;
  /// Calls to the allocator, each of which was checked.
  std::uint64_t operations = 0;
  std::uint64_t ooms = 0;
};

/// Runs the program on the reference and a fresh mock, checks each step, and then frees and trims
/// everything. Throws InputError for a configuration that the subject cannot take.
Outcome run(const Program& program);
/// The same for another allocator. It runs in this process, so a crash of it is the caller's. The
/// factory may be called several times.
Outcome run(const Program& program, const SubjectFactory& factory);

/// Checks the calls that the mock has had since its notes were last taken, and takes them:
/// `legal-calls` and `ordered`.
Outcome inspect(MockDriver& mock);
/// Also checks the allocator's present state on every device: `tiling`, `coalesced`, `free-index`
/// and `backing`. `config` is the allocator's. Nothing else may hold memory, addresses or events of
/// the mock, or be using the allocator.
Outcome inspect(MockDriver& mock, const Allocator& allocator, const Config& config = {});

/// One line for each problem, which starts with the invariant's name.
std::ostream& operator<<(std::ostream& out, const Outcome& outcome);

}  // namespace vmmref::oracle
