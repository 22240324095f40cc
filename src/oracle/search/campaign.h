// Generated programs and fault sweeps against one subject, for as long as is asked.
#pragma once

#include "oracle/search/finding.h"
#include "program/generate/generator.h"

namespace vmmref {

struct CampaignResult {
  std::uint64_t programs = 0;
  std::vector<Finding> findings;
  /// Whether the sweep of CampaignOptions::only was stopped before its end.
  bool sweep_cut_short = false;
};

struct CampaignOptions {
  std::uint64_t seed = 0;
  Profile profile{};
  /// How many processes search. The findings are the same for any number.
  std::size_t jobs = 1;
  /// Without it, findings have no stacks.
  Symbolizer symbolize{};
  /// If set, nothing is generated: this program is swept in pairs, and that is all.
  std::optional<Program> only{};
  /// Asked after each run. The same seed gives the same runs in the same order.
  std::function<bool(const CampaignResult&)> keep_going{};
  /// Asked while a finding is being shrunk, which may go on after keep_going has said no.
  std::function<bool()> keep_shrinking = [] { return true; };
  /// A finding takes the place of the earlier ones that it replaces.
  std::function<void(const Finding&)> on_finding{};
  std::function<void(const RunResult&)> on_run{};
};

CampaignResult run_campaign(const Executor& execute, const CampaignOptions& options);

}  // namespace vmmref
