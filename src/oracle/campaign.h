// Generated programs and fault sweeps against one subject, for as long as is asked.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "oracle/execute.h"
#include "program/generator.h"

namespace vmmref {

struct Finding {
  Violation violation;
  /// Shrunk.
  Program program;
  /// The driver calls of its run.
  std::vector<LoggedCall> calls;
  /// The same for the same kind of failure, whatever the sizes and addresses.
  std::string id;

  bool needs_fault() const;
};

struct CampaignResult {
  std::uint64_t programs = 0;
  std::uint64_t operations = 0;
  std::vector<Finding> findings;
  /// Whether the sweep of CampaignOptions::only was stopped before its end.
  bool sweep_cut_short = false;
};

struct CampaignOptions {
  std::uint64_t seed = 0;
  Profile profile{};
  /// If set, nothing is generated: this program is swept in pairs, and that is all.
  std::optional<Program> only{};
  /// Asked after each run. The same seed gives the same runs in the same order.
  std::function<bool(const CampaignResult&)> keep_going{};
  /// Asked while a finding is being shrunk, which may go on after keep_going has said no.
  std::function<bool()> keep_shrinking = [] { return true; };
  std::function<void(const Finding&)> on_finding{};
};

CampaignResult run_campaign(const Executor& execute, const CampaignOptions& options);

/// Shrinks a program for as long as it violates the same invariant.
Finding make_finding(const Program& program, Invariant invariant, const Executor& execute,
                     const std::function<bool()>& keep_shrinking);

}  // namespace vmmref
