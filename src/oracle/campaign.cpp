#include "oracle/campaign.h"

#include <algorithm>

#include "oracle/sweep.h"

namespace vmmref {
namespace {

/// Each round runs some programs, and sweeps a short one: singly, or now and then in pairs. A sweep
/// is cut off, so that one program with many calls does not take all the time.
struct Round {
  int programs;
  std::size_t singles_length;
  std::size_t pairs_length;
  std::uint64_t most_variants;
  std::uint64_t rounds_per_pair_sweep;
};
constexpr Round kReferenceRound{24, 14, 5, 400, 4};
/// Each run costs a process, so sweeps get less of the time.
constexpr Round kLibraryRound{48, 7, 3, 120, 4};
constexpr std::chrono::seconds kSearchPatience{2};
/// Shrinking can end in a rut, so a finding longer than this gets a few fresh starts.
constexpr std::size_t kShortFinding = 6;
constexpr int kMostFreshStarts = 4;

/// The graver violation that this one is a mere sign of: a fault that leaves memory behind makes
/// the statistics wrong too.
const Violation* graver(const Finding& finding) {
  const Invariant own = finding.violation.invariant;
  if (!finding.needs_fault() || (own != Invariant::stats && own != Invariant::no_leak)) {
    return nullptr;
  }
  for (const Invariant invariant : {Invariant::failure_atomic, Invariant::no_leak}) {
    for (const Violation& other : finding.others) {
      if (other.invariant == invariant) return &other;
    }
  }
  return nullptr;
}

class Campaign {
 public:
  Campaign(const Executor& execute, const CampaignOptions& options)
      : execute_(execute),
        search_([this](const Program& program, RunOptions run) {
          run.patience = patience_;
          return execute_(program, run);
        }),
        options_(options),
        round_(options.profile.library ? kLibraryRound : kReferenceRound),
        choices_(options.seed) {}

  CampaignResult run() {
    if (options_.only) {
      result_.sweep_cut_short = !sweep_up_to(*options_.only, SweepDepth::pairs, ~std::uint64_t{0});
      return std::move(result_);
    }
    for (std::uint64_t round = 1; going_; ++round) {
      for (int i = 0; i < round_.programs && going_; ++i) {
        const std::size_t length = choices_.among(std::array<std::size_t, 4>{12, 24, 48, 96});
        const Program program = generate_program(choices_, length, options_.profile);
        record(program, run_program(program, search_));
      }
      if (going_)
        sweep_one(round % round_.rounds_per_pair_sweep == 0 ? SweepDepth::pairs
                                                            : SweepDepth::singles);
      if (going_ && options_.profile.library) sweep_one(SweepDepth::rollbacks);
    }
    return std::move(result_);
  }

 private:
  void sweep_one(SweepDepth depth) {
    Profile profile = options_.profile;
    profile.faults = FaultSet::none;
    Program program = generate_program(
        choices_, depth != SweepDepth::singles ? round_.pairs_length : round_.singles_length,
        profile);
    if (profile.library) wind_down(program);
    sweep_up_to(program, depth, result_.programs + round_.most_variants);
  }

  /// Frees and trims within the program, where the sweep reaches those calls too.
  static void wind_down(Program& program) {
    LiveBlocks live;
    for (const Op& op : program.ops) live.apply(op);
    for (std::size_t i = live.size(); i != 0; --i) {
      program.ops.emplace_back(op::Free{live.nth(i - 1).alloc.block});
    }
    program.ops.emplace_back(op::Maintain{});
  }

  bool sweep_up_to(const Program& program, SweepDepth depth, std::uint64_t stop) {
    // What the program violates without a fault says nothing new about its variants.
    std::optional<RunResult> plain;
    const auto visit = [&](const Program& variant, RunResult run) {
      if (plain) {
        std::erase_if(run.violations,
                      [&](const Violation& v) { return plain->violates(v.invariant); });
      } else {
        plain = run;
      }
      record(variant, run);
      return going_ && result_.programs < stop;
    };
    return sweep(program, search_, depth, visit, 0, options_.profile.faults);
  }

  void record(const Program& program, const RunResult& run) {
    ++result_.programs;
    result_.operations += run.operations;
    if (run.unmodelled) ++result_.unmodelled[run.unmodelled->message];
    for (const Violation& violation : run.violations) {
      report(program, violation);
      // The reference's violations all come from one call, and so from one cause.
      if (!options_.profile.library && run.stopped) break;
    }
    going_ = options_.keep_going(result_);
  }

  bool is_known(const std::string& id) const {
    return std::any_of(known_.begin(), known_.end(),
                       [&](const std::string& known) { return covers(known, id); });
  }

  void report(const Program& program, const Violation& violation) {
    const auto known = [&](const Program& candidate) {
      return is_known(finding_id(violation, candidate));
    };
    const Reducer reducer(execute_, violation,
                          {options_.profile.library.has_value(), options_.keep_shrinking});
    const Program essential = reducer.essentials(program, known);
    if (known(essential))
      return try_to_shorten(reducer, essential, finding_id(violation, essential));
    std::optional<Finding> finding = reducer.finding(essential);
    if (!finding) {
      if (violation.cause == kAsleep) patience_ = RunOptions{}.patience;
      return;
    }
    if (is_known(finding->id)) return;
    known_.push_back(finding->id);
    if (const Violation* other = graver(*finding)) return report(finding->program, *other);
    if (options_.on_finding) options_.on_finding(*finding);
    std::erase_if(result_.findings,
                  [&](const Finding& old) { return covers(finding->id, old.id); });
    result_.findings.push_back(std::move(*finding));
  }

  void try_to_shorten(const Reducer& reducer, const Program& program, const std::string& id) {
    for (Finding& old : result_.findings) {
      const std::size_t length = old.program.ops.size();
      if (old.id != id || length <= kShortFinding || ++fresh_starts_[id] > kMostFreshStarts)
        continue;
      const std::optional<Finding> finding = reducer.finding(program);
      if (!finding || finding->id != id || finding->program.ops.size() >= length) continue;
      old = *finding;
      if (options_.on_finding) options_.on_finding(old);
    }
  }

  const Executor& execute_;
  /// The same, with less patience until the subject has shown that it sleeps.
  Executor search_;
  std::chrono::milliseconds patience_ = kSearchPatience;
  const CampaignOptions& options_;
  const Round& round_;
  SeededChoices choices_;
  CampaignResult result_;
  /// The ids of the findings, and of their signs.
  std::vector<std::string> known_;
  std::map<std::string, int> fresh_starts_;
  bool going_ = true;
};

}  // namespace

CampaignResult run_campaign(const Executor& execute, const CampaignOptions& options) {
  return Campaign(execute, options).run();
}

}  // namespace vmmref
