// A violation as it is reported: reduced to what it needs, and named by that.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "oracle/execute.h"

namespace vmmref {

struct Finding {
  Violation violation;
  /// Shrunk.
  Program program;
  /// The driver calls of its run.
  std::vector<LoggedCall> calls;
  /// What else its run violates.
  std::vector<Violation> others;
  /// As finding_id gives it.
  std::string id;

  bool needs_fault() const;
};

/// The invariant, then what the failure needs, then the calls that are made to fail:
/// "honest-oom.trim.pool", "no-leak+cuMemSetAccess". It does not depend on sizes, addresses or
/// wording.
std::string finding_id(const Violation& violation, const Program& program);

/// Whether `id` is `known`; or, if that names a call, is the same with more that it needs.
bool covers(std::string_view known, std::string_view id);

/// Reduces programs for as long as they break one invariant in one way.
class Reducer {
 public:
  struct Options {
    /// Whether the program's settings must stay as they are.
    bool keep_config = false;
    std::function<bool()> keep_going = [] { return true; };
  };

  Reducer(const Executor& execute, const Violation& violation, Options options);

  /// Takes out the faults, private pools and huge requests that are not needed, in a few runs, so
  /// that the result has the id that it will have when shrunk. Stops once `is_known` holds.
  Program essentials(Program program, const std::function<bool(const Program&)>& is_known) const;
  /// Unset if it does not happen again, as a hang does not that was only a long sleep.
  std::optional<Finding> finding(const Program& program) const;

 private:
  bool still_fails(const Program& program) const;
  bool is_the_one(const Violation& violation) const;

  const Executor& execute_;
  Violation violation_;
  Options options_;
};

}  // namespace vmmref
