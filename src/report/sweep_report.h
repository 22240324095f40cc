// What `vmmref run --sweep` has seen, grouped by cause.
#pragma once

#include "oracle/search/diagnosis.h"
#include "report/run_report.h"

namespace vmmref {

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
  /// A shell command that makes this run alone.
  std::string rerun(const ProcessFault& armed) const;
  /// What follows --fail there.
  std::string flag_of(const ProcessFault& armed) const;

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

std::string sweep_text(const CommandSweep& sweep);
std::string sweep_json(const CommandSweep& sweep);

}  // namespace vmmref
