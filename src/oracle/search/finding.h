// A violation as it is reported: reduced to what it needs, and named by that.
#pragma once

#include "oracle/run/execute.h"
#include "oracle/search/diagnosis.h"

namespace vmmref {

struct Finding {
  Violation violation;
  /// Shrunk, and with all that the checks had added written in.
  Program program;
  /// The driver calls of its run.
  std::vector<LoggedCall> calls{};
  /// What else its run violates.
  std::vector<Violation> others{};
  /// As finding_id gives it; and as it did before a fault was found to be needless.
  std::string id{}, former_id{};
  /// False if it did not happen again, as a race may not. It is then not shrunk.
  bool recurs = true;
  Diagnosis diagnosis{};

  bool needs_fault() const;
  /// Whether it is the same as `old`, or covers it.
  bool replaces(const Finding& old) const;
};

/// The invariant, then what the failure needs, then the calls that are made to fail:
/// "honest-oom.trim.pool", "no-leak+cuMemSetAccess". It does not depend on sizes, addresses or our
/// wording.
std::string finding_id(const Violation& violation, const Program& program);

/// Whether `id` is `known` with the same needs or more.
bool needs_no_more(std::string_view known, std::string_view id);
/// The same if `known` names a call. Else they must be equal.
bool covers(std::string_view known, std::string_view id);

/// Its own cause, unless it is a special case of what one of the others shows.
const std::string& cause_among(const Finding& finding, std::span<const Finding* const> all);

/// Reduces programs for as long as they break one invariant in one way.
class Reducer {
 public:
  struct Options {
    /// Whether the program's settings must stay as they are.
    bool keep_config = false;
    std::function<bool()> keep_going = [] { return true; };
    Symbolizer symbolize{};
    /// For all runs but those that confirm the result.
    bool reuse_process = true;
    /// How many operations each pass of shrinking may run.
    std::uint64_t budget = UINT64_MAX;
  };

  Reducer(const Executor& execute, Violation violation, Options options)
      : execute_(execute), violation_(std::move(violation)), options_(std::move(options)) {}

  /// Takes out the faults, private pools and huge requests that are not needed, in a few runs, so
  /// that the result has the id that it will have when shrunk. Stops once `is_known` holds.
  Program essentials(Program program, const std::function<bool(const Program&)>& is_known) const;
  /// Unset for a hang that was only a long sleep or computation, and for growth that has a bound.
  std::optional<Finding> finding(const Program& program) const;
  /// From one traced run of a program that is not shrunk, so its cause may be off.
  Diagnosis first_diagnosis(const Program& program) const;

 private:
  Diagnosis diagnosis(const Finding& finding) const;
  RunOptions run_options(const Program& program, bool alone) const;
  std::vector<Violation>::const_iterator own_in(const RunResult& run) const;
  /// Runs it briefly or, if `finally`, with patience and a log. If `alone`, nothing is added to it.
  std::optional<Finding> attempt(const Program& program, bool alone, bool finally = false) const;
  Program shrunk(const Program& program, bool alone) const;
  Program without_needless_faults(const Program& program) const;

  const Executor& execute_;
  Violation violation_;
  Options options_;
  /// Whether the violation may need the long closing cycles, which are slow. Of the operations that
  /// checks add, only those name a block.
  bool patient_ = std::ranges::any_of(violation_.added, [](const Added& added) {
    return std::holds_alternative<op::Alloc>(added.op);
  });
};

}  // namespace vmmref
