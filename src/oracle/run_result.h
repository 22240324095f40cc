#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oracle/violation.h"
#include "vmmref/program.h"
#include "vmmref/stats.h"

namespace vmmref {

/// Something that happened at one of a program's operations.
struct Remark {
  std::size_t op_index = 0;
  std::string message;
};

struct LoggedCall {
  std::size_t op_index = 0;
  CallRecord record;
};

struct RunResult {
  /// Calls to the subject, each of which was checked, the closing ones included.
  std::uint64_t operations = 0;
  Bytes capacity_bytes = 0;
  /// Over all devices at once, and without probes.
  Bytes peak_requested_bytes = 0;
  /// By device, at the program's end.
  std::vector<Stats> stats;
  std::uint64_t driver_calls = 0;
  std::uint64_t faults_fired = 0;
  std::uint64_t ooms = 0;
  /// Calls that failed for another reason than memory.
  std::uint64_t errors = 0;
  std::optional<Remark> first_oom;
  std::optional<Remark> last_oom;
  std::optional<Remark> first_error;
  /// All from one operation, at which the run stopped.
  std::vector<Violation> violations;
  /// Whether a later `expect violation` names one of them.
  bool violation_expected = false;
  std::vector<Remark> unmet;
  /// A request that a fault spoiled, and that still fails on the healed and empty device.
  std::optional<op::Probe> unrecovered;

  /// The subject's driver calls, if they were asked for.
  std::vector<LoggedCall> calls;

  bool passed() const { return unmet.empty() && (violations.empty() || violation_expected); }
  bool violates(Invariant invariant) const {
    for (const Violation& violation : violations) {
      if (violation.invariant == invariant) return true;
    }
    return false;
  }
};

/// Unwinds the runner, and any call to the subject that is under way, after a violation.
struct Stopped {};

}  // namespace vmmref
