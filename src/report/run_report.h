// What `vmmref run` prints.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "oracle/run/sighting.h"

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

/// Of "misuse", "races" and "leaks", those that had something to judge.
std::vector<std::string> judged_checks(const RunReport& report);

struct SkippedInRun {
  std::string what;
  std::string why;
};
std::vector<SkippedInRun> skipped_in(const RunReport& report);

/// As --fail takes it.
std::string fault_flag(const Fault& fault);
/// Such as "2.00 MiB of memory, 1 event"; empty for nothing.
std::string ledger_text(const Ledger& held);

std::string run_text(const RunReport& report);
std::string run_json(const RunReport& report);

}  // namespace vmmref
