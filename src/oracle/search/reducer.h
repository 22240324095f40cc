#pragma once

#include "oracle/search/finding.h"

namespace vmmref {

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

  /// Takes out the threads, faults, private pools and huge requests that are not needed, in a few
  /// runs, so that the result has the id that it will have when shrunk. Stops once `is_known`
  /// holds.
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
  std::optional<Finding> held_to_its_cause(const Program& program, const Program& small) const;
  Program without_needless_faults(const Program& program) const;

  const Executor& execute_;
  Violation violation_;
  Options options_;
  /// If not empty, the violation must have this cause too.
  std::string cause_{};
  /// Whether the violation may need the long closing cycles, which are slow. Of the operations that
  /// checks add, only those name a block.
  bool patient_ = std::ranges::any_of(violation_.added, [](const Added& added) {
    return std::holds_alternative<op::Alloc>(added.op);
  });
};

}  // namespace vmmref
