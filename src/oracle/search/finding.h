// A violation as it is reported: reduced to what it needs, and named by that.
#pragma once

#include "oracle/judge/execute.h"
#include "oracle/search/diagnosis.h"
#include "program/operations.h"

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

/// What a finding may need. A huge request is larger than any device, where arithmetic goes wrong
/// and not allocation.
bool is_huge(const Op& op);
bool is_in_pool(const Op& op);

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

}  // namespace vmmref
