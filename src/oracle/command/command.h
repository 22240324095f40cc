// What somebody's own command has done under `vmmref run`, and how that is judged.
#pragma once

#include "oracle/search/diagnosis.h"

namespace vmmref {

/// Messages in the order in which they first came, each with how often it did.
using Tally = std::vector<std::pair<std::string, std::uint64_t>>;

/// What a process still held on a device when it was gone.
struct Leak {
  std::int64_t process = 0;
  int device = 0;
  Ledger ledger;
};

struct ProcessFault {
  Fault fault;
  /// Counted from 1. 0 is each one.
  std::size_t process = 0;
};

struct RunReport {
  int exit_status = 0;
  /// The signal that ended the command, or 0.
  int signal = 0;
  /// Those that called the stand-ins. One that outlives the command has no leaks yet.
  int processes = 0;
  int processes_still_running = 0;
  /// Their own idea of their numbers, which in a container is not ours.
  std::vector<int> running;
  std::uint64_t driver_calls = 0;
  /// Those on memory, streams or events, which leaves out questions about a device; and how many of
  /// them came from processes that have ended.
  std::uint64_t judged_calls = 0;
  std::uint64_t judged_calls_of_ended = 0;
  std::uint64_t kernels = 0;
  Tally misuse;
  Tally races;
  Tally unmodelled;
  /// What would have been a leak, had its context not ended.
  Tally excused;
  std::vector<Leak> leaks;
  /// As the user wrote them.
  std::vector<std::string> faults_not_fired;
  /// The name of the first, unless the run was on the stand-ins.
  std::optional<std::string> gpu;
  /// By process, in the order in which they first called CUDA.
  std::vector<CallCounts> calls;

  // For a sweep.
  bool timed_out = false;
  /// Whether some process called exit() or the like, with no chance to give anything back.
  bool left_early = false;
  /// The end of what the command printed.
  std::string output;
  /// As in RunRecord.
  Ledger stuck;
  std::vector<std::int64_t> held_by_size;
  int inner_signal = 0;
  std::vector<ProcessFault> sites;
  RawStack first_fault;
  std::vector<std::string> modules;

  bool has_findings() const { return !misuse.empty() || !races.empty() || !leaks.empty(); }
  bool failed() const { return exit_status != 0 || signal != 0 || has_findings(); }
  /// A run that has neither failed nor passed has checked nothing, or too little.
  bool passed() const { return !failed() && judged_calls_of_ended != 0 && !has_foreign_runtime(); }
  bool has_fired(const ProcessFault& armed) const;
  /// Whether a copy of NVIDIA's runtime, which we could not redirect, was used.
  bool has_foreign_runtime() const;
};

/// Such as "2.00 MiB of memory, 1 event"; empty for nothing.
std::string ledger_text(const Ledger& held);

/// What `vmmref run --sweep` has seen, grouped by cause.
struct CommandSweep {
  /// The runs in which one function met the failure of one kind of call, and ended alike.
  struct Group {
    /// OUTCOME.CALL@FUNCTION.
    std::string cause;
    std::string outcome;
    bool is_finding = false;
    /// In the order of their calls.
    std::vector<ProcessFault> faults{};
    /// Of the first: what happened, and where the call was made.
    std::vector<std::string> details{};
    std::vector<Frame> stack{};
  };

  void add(const ProcessFault& armed, const RunReport& run, const std::vector<Frame>& stack);
  /// Whether the run with no fault went well enough for others to be compared with it.
  bool can_be_swept() const;
  std::uint64_t tried() const;
  std::size_t findings() const;
  bool failed() const;
  /// Why finding nothing would be no pass; empty if it would be one.
  std::string shortfall() const;

  std::vector<std::string> command;
  /// Those of `run` that a rerun needs.
  std::vector<std::string> flags{};
  double budget_seconds = 0;
  double patience_seconds = 0;
  double seconds = 0;
  bool was_interrupted = false;
  /// With no fault.
  RunReport plain{};
  std::uint64_t calls = 0;
  /// Of RunReport::sites, those that there was no time for.
  std::size_t places_left = 0;
  /// Findings first.
  std::vector<Group> groups{};
};

}  // namespace vmmref
