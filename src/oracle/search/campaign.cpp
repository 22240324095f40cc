#include "oracle/search/campaign.h"

#include <map>

#include "oracle/isolate/child_process.h"
#include "oracle/search/sweep.h"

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
constexpr std::size_t kShortFinding = 8;
constexpr int kMostFreshStarts = 4;
/// The long closing cycles cost as much as dozens of programs. A few early ones get them, and then
/// one in this many.
constexpr std::uint64_t kPatientOneIn = 512;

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
          run.patient = result_.programs % (result_.programs < 96 ? 16 : kPatientOneIn) == 0;
          run.hasty = hasty_;
          if (run.close) run.inquiry = inquiry_;
          return execute_(program, run);
        }),
        options_(options),
        round_(options.profile.library ? kLibraryRound : kReferenceRound),
        choices_(options.seed) {}

  CampaignResult run() {
    if (options_.only) {
      for (std::size_t i = 0; i < inquiries_.size() && !result_.sweep_cut_short; ++i) {
        inquiry_ = inquiries_[i];
        result_.sweep_cut_short = !sweep_up_to(*options_.only, SweepDepth::pairs, UINT64_MAX);
      }
      return std::move(result_);
    }
    for (std::uint64_t round = 1; going_; ++round) {
      for (int i = 0; i < round_.programs && going_; ++i) {
        const std::size_t length = choices_.among(std::array<std::size_t, 4>{12, 24, 48, 96});
        const Program program = generate_program(choices_, length, options_.profile);
        inquiry_ = inquiries_[++turn_ % inquiries_.size()];
        record(program, run_once(program, search_, {}));
      }
      inquiry_ = inquiries_[round % inquiries_.size()];
      const bool pairs = round % round_.rounds_per_pair_sweep == 0;
      if (going_) sweep_one(pairs ? SweepDepth::pairs : SweepDepth::singles);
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
    const bool aborts = program.limits.abort_on_oom || program.limits.abort_on_error;
    return sweep(program, search_, depth, visit, 0,
                 aborts ? FaultSet::none : options_.profile.faults);
  }

  void record(const Program& program, const RunResult& run) {
    ++result_.programs;
    if (options_.on_run) options_.on_run(run);
    for (std::size_t i = 0; i < run.inquiries.size(); ++i) {
      const auto asks = static_cast<Invariant>(i);
      if (run.inquiries[i] && std::count(inquiries_.begin(), inquiries_.end(), asks) == 0)
        inquiries_.emplace_back(asks);
    }
    for (const Violation& violation : run.violations) {
      report(program, violation);
      // The reference's violations all come from one call, and so from one cause.
      if (!options_.profile.library && run.stopped) break;
    }
    going_ = options_.keep_going(result_);
  }

  bool is_known(const std::string& id, std::uint64_t site) const {
    return std::any_of(known_.begin(), known_.end(), [&](const auto& known) {
      return known.second == site && covers(known.first, id);
    });
  }

  void report(const Program& program, const Violation& violation) {
    const auto known = [&](const Program& candidate) {
      return is_known(finding_id(violation, candidate), violation.site);
    };
    const Reducer reducer(execute_, violation,
                          {options_.profile.library.has_value(), options_.keep_shrinking});
    const Program essential = reducer.essentials(program, known);
    if (known(essential))
      return try_to_shorten(reducer, essential, finding_id(violation, essential));
    std::optional<Finding> finding = reducer.finding(essential);
    if (!finding) {
      if (violation.cause == kAsleep) patience_ = RunOptions{}.patience;
      hasty_ &= violation.cause != "growth";
      return;
    }
    const bool is_new = !is_known(finding->id, violation.site);
    known_.insert({{finding->id, violation.site}, {finding->former_id, violation.site}});
    if (!is_new) return;
    if (const Violation* other = graver(*finding)) return report(finding->program, *other);
    // Crashes that look alike from outside are told apart by number, in the order of their finding.
    std::vector<std::uint64_t>& sites = sites_[violation.signature];
    const auto number = std::find(sites.begin(), sites.end(), violation.site) - sites.begin() + 1;
    if (number > std::ssize(sites)) sites.push_back(violation.site);
    if (number > 1) finding->violation.signature += "-" + std::to_string(number);
    finding->id = finding_id(finding->violation, finding->program);
    if (number > 1) finding->former_id = finding->id;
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
      if (!finding || finding->id != id || finding->violation.site != old.violation.site ||
          finding->program.ops.size() >= length)
        continue;
      old = *finding;
      if (options_.on_finding) options_.on_finding(old);
    }
  }

  const Executor& execute_;
  /// The same, with less patience until the subject has shown that it sleeps, or fills a pool.
  Executor search_;
  std::chrono::milliseconds patience_ = kSearchPatience;
  bool hasty_ = true;
  const CampaignOptions& options_;
  const Round& round_;
  SeededChoices choices_;
  CampaignResult result_;
  /// The inquiries that monitors have asked for, which take turns with none.
  std::vector<std::optional<Invariant>> inquiries_{std::nullopt};
  std::optional<Invariant> inquiry_;
  std::size_t turn_ = 0;
  /// The ids of the findings, and of their signs, each with the site of its crash.
  std::set<std::pair<std::string, std::uint64_t>> known_;
  std::map<std::string, std::vector<std::uint64_t>> sites_;
  std::map<std::string, int> fresh_starts_;
  bool going_ = true;
};

}  // namespace

CampaignResult run_campaign(const Executor& execute, const CampaignOptions& options) {
  return Campaign(execute, options).run();
}

}  // namespace vmmref
