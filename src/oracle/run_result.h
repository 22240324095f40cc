#pragma once

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "oracle/violation.h"
#include "program/profile.h"
#include "vmmref/abilities.h"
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
  /// How many calls to the subject had ended before it.
  std::uint64_t step = 0;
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
  /// The operations that ran out of memory.
  std::vector<std::size_t> oom_ops;
  /// In order, and at most one of each invariant.
  std::vector<Violation> violations;
  /// Whether the run ended early. Somebody else's allocator goes on after a violation that harms no
  /// block, so that a slip in its statistics hides nothing worse.
  bool stopped = false;
  /// The subject used something that the stand-ins do not model, so nothing was judged.
  std::optional<Remark> unmodelled;
  Abilities abilities;
  /// The subject's own and the program's.
  Limits limits;
  /// Whether a later `expect violation` names one of them.
  bool violation_expected = false;
  std::vector<Remark> unmet;
  /// A request that a fault spoiled, and that still fails on the healed and empty device.
  std::optional<op::Probe> unrecovered;
  /// What the subject still held on that device.
  Bytes unrecovered_beside_bytes = 0;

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

/// The operations at which one run is out of memory, and the reference's of the same program is
/// not.
inline std::vector<std::size_t> avoidable_ooms(const RunResult& run, const RunResult& reference) {
  std::vector<std::size_t> ops;
  std::set_difference(run.oom_ops.begin(), run.oom_ops.end(), reference.oom_ops.begin(),
                      reference.oom_ops.end(), std::back_inserter(ops));
  return ops;
}

/// For the user, about RunResult::unmodelled.
inline std::string unmodelled_text(const std::string& what) {
  return "vmmref's stand-ins for CUDA do not model " + what +
         ". That is a limit of vmmref, and no fault of the subject";
}

/// Unwinds the runner, and any call to the subject that is under way, after a violation.
struct Stopped {};

}  // namespace vmmref
