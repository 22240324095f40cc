// What a run comes to.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "oracle/run/sighting.h"
#include "oracle/run/step.h"
#include "oracle/run/unmodelled.h"
#include "program/invariant.h"
#include "vmmref/program.h"
#include "vmmref/stats.h"

namespace vmmref {

/// Something that happened at one of a program's operations.
struct Remark {
  std::size_t op_index = 0;
  std::string message;
};

/// An operation that a check added after one of the program's, or after its end.
struct Added {
  std::size_t op_index = 0;
  Op op;
};

struct Violation {
  Invariant invariant = Invariant::terminates;
  std::string message;
  /// An index into the program's operations; one past the last for the closing checks.
  std::size_t op_index = 0;
  /// One word that tells this way of breaking the invariant from others. It is part of a finding's
  /// id, which users store, so it never changes.
  std::string way{};
  /// All that had been added by then, and two of the RunOptions.
  std::vector<Added> added{};
  std::optional<Invariant> inquiry{};
  bool hasty = false;
  /// What tells a crash or a hang from others: in any build of the subject, and in this one.
  std::string signature{};
  std::uint64_t site = 0;
  /// The step that is to blame, counted from 1; and the block that it is about, or 0.
  std::uint64_t step = 0;
  Address address = 0;

  /// The added operation at which it happened, or null.
  const Op* added_op() const {
    return !added.empty() && added.back().op_index == op_index ? &added.back().op : nullptr;
  }
};

/// The program up to the violation, with the added operations written in.
inline Program expanded(const Program& program, const Violation& violation) {
  Program whole = program;
  whole.ops.clear();
  auto added = violation.added.begin();
  for (std::size_t i = 0; i <= violation.op_index; ++i) {
    if (i < program.ops.size()) whole.ops.push_back(program.ops[i]);
    for (; added != violation.added.end() && added->op_index == i; ++added)
      whole.ops.push_back(added->op);
  }
  return whole;
}

/// A request that failed with nothing live. Whether it had to takes a run on a fresh subject.
struct Doubt {
  Violation where;
  op::Probe request;
  /// What that run must go without, to be fair.
  Bytes memory_bytes = 0;
  Bytes address_bytes = 0;
  bool follows_fault = false;
  /// What `configure` had been given by then.
  std::vector<std::string> settings{};
};

/// A request that failed on a device with much room. Whether that is `waste` takes other runs.
struct Refusal {
  Violation where;
  Bytes request_bytes = 0;
  Bytes live_bytes = 0;
  Bytes room_bytes = 0;
};

/// A request that failed or overslept while others were under way. Whether it had to takes runs of
/// those in other orders.
struct Rivalry {
  Violation where;
  std::vector<Stint> stints;
  std::size_t index = 0;
};

/// What a request got, in terms that do not depend on addresses.
struct Pick {
  std::size_t op_index = 0;
  std::uint64_t step = 0;
  /// Reservations and blocks of cuMemAlloc count from 1, as they are acquired. 0 if it failed.
  std::uint64_t range = 0;
  Bytes offset = 0;
  /// In the run so far.
  std::uint64_t driver_refusals = 0;
};

/// What the subject may keep, and leave out of its statistics, because this call failed.
struct Excuse {
  /// Call::any if the device is lost, and with it everything there.
  Call call = Call::any;
  /// 0 for addresses or an event.
  Bytes memory_bytes = 0;
};

struct LoggedCall {
  std::size_t op_index = 0;
  CallRecord record;
  /// How many calls to the subject had ended before it.
  std::uint64_t step = 0;
};

template <class T>
using ByInvariant = std::array<T, kInvariantNames.size()>;

/// The part of a result that is plain bytes. The figures leave out added operations.
struct RunCounts {
  /// Calls to the subject, each of which was checked, the added ones included.
  std::uint64_t operations = 0;
  /// How often each invariant was put to the test, and which asked for a run of their own.
  ByInvariant<std::uint64_t> judged{};
  ByInvariant<bool> inquiries{};
  Bytes capacity_bytes = 0;
  /// Over all devices at once, and without probes.
  Bytes peak_requested_bytes = 0;
  std::uint64_t driver_calls = 0;
  std::uint64_t faults_fired = 0;
  std::uint64_t ooms = 0;
  /// How often a thread stopped in the middle of a call, and whether calls overlapped.
  std::uint64_t switches = 0;
  bool has_overlapped = false;
  /// How many requests were held to the orders of the calls that they overlapped.
  std::uint64_t orders_judged = 0;
  /// The last operation at which a thread slept through a long wait for a signal, or 0.
  std::size_t overslept_op = 0;
  /// Calls that failed for another reason than memory.
  std::uint64_t errors = 0;
  /// The subject's own and the program's.
  Limits limits{};
  Claims claims{};
  /// Whether the subject shows its blocks, so that the inside invariants apply.
  bool seen_inside = false;
  /// Whether the run ended early. Somebody else's allocator goes on after a violation that harms no
  /// block, so that a slip in its statistics hides nothing worse.
  bool stopped = false;
  /// Whether its process had made other runs, and been reset.
  bool followed_reset = false;
  /// It was not started or was given up, so that it says nothing.
  bool abandoned = false;
  /// Whether all was freed and trimmed at the end, and nothing that was left had an excuse.
  bool leaks_checked = false;
  /// Whether a later `expect violation` names one of the violations.
  bool violation_expected = false;
};

struct RunResult : RunCounts {
  /// By device, at the program's end.
  std::vector<Stats> stats{};
  std::optional<Remark> first_oom{}, last_oom{}, first_error{};
  /// The operations that ran out of memory.
  std::vector<std::size_t> oom_ops{};
  /// In order, and at most one of each invariant.
  std::vector<Violation> violations{};
  /// These four wait for run_once to settle them.
  std::vector<Doubt> doubts{};
  std::vector<Refusal> refusals{};
  std::vector<Pick> picks{};
  std::vector<Rivalry> rivalries{};
  std::vector<Excuse> excuses{};
  std::vector<Remark> unmet{};
  /// The functions that some check needs and the subject does not have, as "free_space".
  std::vector<std::string> lacks{};
  /// What vmmref_subject_settings gave.
  std::string settings{};
  /// The subject used something that the stand-ins do not model, so nothing was judged.
  std::optional<Remark> unmodelled{};
  /// The subject's driver calls, if they were asked for.
  std::vector<LoggedCall> calls{};
  /// Of a traced run, and the paths of the libraries that their stacks are in.
  std::vector<Sighting> sightings{};
  std::vector<std::string> modules{};

  bool passed() const { return unmet.empty() && (violations.empty() || violation_expected); }
  bool served_last(const Program& program) const {
    return !stopped && errors == 0 && (oom_ops.empty() || oom_ops.back() + 1 != program.ops.size());
  }
  bool violates(Invariant invariant) const {
    return std::ranges::count(violations, invariant, &Violation::invariant) != 0;
  }
  void add(const Violation& violation) {
    if (!violates(violation.invariant)) violations.push_back(violation);
  }
};

/// The operations at which one run is out of memory, and the reference's is not.
inline std::vector<std::size_t> avoidable_ooms(const RunResult& run, const RunResult& reference) {
  std::vector<std::size_t> ops;
  std::ranges::set_difference(run.oom_ops, reference.oom_ops, std::back_inserter(ops));
  return ops;
}

}  // namespace vmmref
