#include "oracle/campaign.h"

#include <algorithm>
#include <set>

#include "oracle/shrinker.h"
#include "oracle/sweep.h"

namespace vmmref {
namespace {

/// Each round runs this many programs, sweeps a short one, and now and then one in pairs.
constexpr int kProgramsPerRound = 24;
constexpr std::uint64_t kRoundsPerPairSweep = 4;
/// A sweep is cut off here, so that one program with many calls does not take all the time.
constexpr std::uint64_t kMostVariants = 400;

/// The invariant, the calls that were made to fail, and the message without any word that has a
/// digit in it, which takes out sizes, addresses and the names of blocks.
std::string cause_of(const Violation& violation, const Program& program) {
  std::set<std::string_view> failed;
  for (const Op& op : program.ops) {
    if (const auto* fail = std::get_if<op::Fail>(&op)) failed.insert(name_of(fail->call));
  }
  std::string cause(name_of(violation.invariant));
  for (const std::string_view call : failed) cause += fmt::format(" {}", call);
  for (std::string_view rest = violation.message; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    if (word.find_first_of("0123456789") == std::string_view::npos && word != "probe")
      cause += fmt::format(" {}", word);
  }
  return cause;
}

/// FNV-1a, which unlike std::hash is the same everywhere.
std::uint32_t digest(std::string_view text) {
  std::uint32_t hash = 2166136261U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  return hash;
}

class Campaign {
 public:
  Campaign(const Executor& execute, const CampaignOptions& options)
      : execute_(execute), options_(options), choices_(options.seed) {}

  CampaignResult run() {
    if (options_.only) {
      result_.sweep_cut_short = !sweep_up_to(*options_.only, SweepDepth::pairs, ~std::uint64_t{0});
      return std::move(result_);
    }
    for (std::uint64_t round = 1; going_; ++round) {
      for (int i = 0; i < kProgramsPerRound && going_; ++i) {
        const std::size_t length = choices_.among(std::array<std::size_t, 4>{12, 24, 48, 96});
        const Program program = generate_program(choices_, length, options_.profile);
        record(program, run_program(program, execute_));
      }
      if (going_)
        sweep_one(round % kRoundsPerPairSweep == 0 ? SweepDepth::pairs : SweepDepth::singles);
    }
    return std::move(result_);
  }

 private:
  void sweep_one(SweepDepth depth) {
    Profile profile = options_.profile;
    profile.faults = false;
    const Program program =
        generate_program(choices_, depth == SweepDepth::pairs ? 5 : 14, profile);
    sweep_up_to(program, depth, result_.programs + kMostVariants);
  }

  bool sweep_up_to(const Program& program, SweepDepth depth, std::uint64_t stop) {
    return sweep(program, execute_, depth, [&](const Program& variant, const RunResult& run) {
      record(variant, run);
      return going_ && result_.programs < stop;
    });
  }

  void record(const Program& program, const RunResult& run) {
    ++result_.programs;
    result_.operations += run.operations;
    if (!run.violations.empty() && seen_.insert(cause_of(run.violations[0], program)).second) {
      Finding finding =
          make_finding(program, run.violations[0].invariant, execute_, options_.keep_shrinking);
      const auto same = [&](const Finding& known) { return known.id == finding.id; };
      if (std::none_of(result_.findings.begin(), result_.findings.end(), same)) {
        if (options_.on_finding) options_.on_finding(finding);
        result_.findings.push_back(std::move(finding));
      }
    }
    going_ = options_.keep_going(result_);
  }

  const Executor& execute_;
  const CampaignOptions& options_;
  SeededChoices choices_;
  CampaignResult result_;
  /// Causes as they looked before shrinking, so that each is shrunk once.
  std::set<std::string> seen_;
  bool going_ = true;
};

}  // namespace

bool Finding::needs_fault() const {
  return std::any_of(program.ops.begin(), program.ops.end(),
                     [](const Op& op) { return std::holds_alternative<op::Fail>(op); });
}

Finding make_finding(const Program& program, Invariant invariant, const Executor& execute,
                     const std::function<bool()>& keep_shrinking) {
  Finding finding;
  finding.program = shrink(program, [&](const Program& candidate) {
    return keep_shrinking() && run_program(candidate, execute).violates(invariant);
  });
  RunResult run = run_program(finding.program, execute, {.log_calls = true});
  finding.violation = {invariant, "it did not happen again when the program was rerun"};
  for (const Violation& violation : run.violations) {
    if (violation.invariant == invariant) finding.violation = violation;
  }
  finding.calls = std::move(run.calls);
  finding.id = fmt::format("{}-{:08x}", name_of(invariant),
                           digest(cause_of(finding.violation, finding.program)));
  return finding;
}

CampaignResult run_campaign(const Executor& execute, const CampaignOptions& options) {
  return Campaign(execute, options).run();
}

}  // namespace vmmref
