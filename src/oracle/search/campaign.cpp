#include "oracle/search/campaign.h"

#include <bit>
#include <map>

#include "oracle/isolate/child_process.h"
#include "oracle/search/jobs.h"
#include "oracle/search/reducer.h"

namespace vmmref {
namespace {

/// Shrinking can end in a rut, so a finding of a length between these gets a few fresh starts.
constexpr std::size_t kShortFinding = 8;
constexpr std::size_t kLongFinding = 200;
constexpr int kMostFreshStarts = 4;
/// A violation that a known finding may account for is looked into this often, and then once in as
/// many times.
constexpr std::uint64_t kSecondLooks = 16;
/// How many operations may be run to shrink one finding.
constexpr std::uint64_t kShrinkingBudget = 400'000;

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
      : execute_(execute), options_(options) {}

  CampaignResult run() {
    const Explorer explorer{execute_, options_.seed, options_.profile, lessons_};
    if (options_.only) {
      result_.sweep_cut_short = !explorer.sweep_whole(
          *options_.only,
          [&](const Program& program, const RunResult& run) { return record(program, run); });
      return std::move(result_);
    }
    std::optional<Jobs> jobs;
    for (std::uint64_t round = 1; going_; ++round) {
      // A new lesson ends the round, and all that the jobs have run ahead without it.
      const Lessons before = lessons_;
      const auto visit = [&](const Program& program, const RunResult& run) {
        return record(program, run) && lessons_ == before;
      };
      if (options_.jobs > 1 && !jobs) jobs.emplace(explorer, options_.jobs, round);
      if (!jobs) {
        explorer.run_round(round, visit);
      } else if (!jobs->read_round(visit, [&] { return going_ = options_.keep_going(result_); })) {
        jobs.reset();
      }
    }
    return std::move(result_);
  }

 private:
  bool record(const Program& program, const RunResult& run) {
    ++result_.programs;
    if (options_.on_run) options_.on_run(run);
    std::vector<std::optional<Invariant>>& inquiries = lessons_.inquiries;
    for (std::size_t i = 0; i < run.inquiries.size(); ++i) {
      const auto asks = static_cast<Invariant>(i);
      if (run.inquiries[i] && std::count(inquiries.begin(), inquiries.end(), asks) == 0)
        inquiries.emplace_back(asks);
    }
    followed_reset_ = run.followed_reset;
    for (const Violation& violation : run.violations) {
      if (is_worth_a_look(program, violation)) report(program, violation);
      // The reference's violations all come from one call, and so from one cause.
      if (!options_.profile.library && run.stopped) break;
    }
    return going_ = options_.keep_going(result_);
  }

  bool is_worth_a_look(const Program& program, const Violation& violation) {
    const std::string id = finding_id(violation, program);
    const auto known = std::ranges::find_if(known_, [&](const auto& entry) {
      return entry.second == violation.site && needs_no_more(entry.first, id);
    });
    if (known == known_.end() || options_.only) return true;
    const std::uint64_t count = ++recurrences_[known->first];
    return count <= kSecondLooks || count % kSecondLooks == 0;
  }

  bool is_known(const std::string& id, std::uint64_t site) const {
    return std::ranges::any_of(
        known_, [&](const auto& known) { return known.second == site && covers(known.first, id); });
  }

  void report(const Program& program, const Violation& violation) {
    const auto known = [&](const Program& candidate) {
      return is_known(finding_id(violation, candidate), violation.site);
    };
    const Reducer reducer(execute_, violation,
                          {options_.profile.library.has_value(), options_.keep_shrinking,
                           options_.symbolize, lessons_.reuse_process, kShrinkingBudget});
    const Program essential = reducer.essentials(program, known);
    if (known(essential)) return look_again(reducer, essential, finding_id(violation, essential));
    // One that has shrunk to a known finding before is tried less and less often.
    std::uint64_t& repeats = shrank_to_known_[{finding_id(violation, essential), violation.site}];
    if (repeats != 0 && !std::has_single_bit(++repeats)) return;
    std::optional<Finding> finding = reducer.finding(essential);
    if (!finding) {
      if (violation.way == kAsleep) lessons_.patience = RunOptions{}.patience;
      lessons_.hasty &= violation.way != "growth";
      return;
    }
    // If it is the subject's doing and not the reset's, new processes will show it too.
    if (!finding->recurs && followed_reset_) return (void)(lessons_.reuse_process = false);
    const bool is_new = !is_known(finding->id, violation.site);
    known_.insert({{finding->id, violation.site}, {finding->former_id, violation.site}});
    if (!is_new) return (void)(repeats = std::max<std::uint64_t>(repeats, 2));
    if (const Violation* other = graver(*finding)) return report(finding->program, *other);
    // Crashes that look alike from outside are told apart by number, in the order of their finding.
    std::vector<std::uint64_t>& sites = sites_[violation.signature];
    const auto number = std::find(sites.begin(), sites.end(), violation.site) - sites.begin() + 1;
    if (number > std::ssize(sites)) sites.push_back(violation.site);
    if (number > 1) {
      finding->violation.signature += "-" + std::to_string(number);
      finding->id = finding->former_id = finding_id(finding->violation, finding->program);
    }
    add(std::move(*finding));
  }

  void add(Finding finding) {
    const std::vector<Op>& ops = finding.program.ops;
    lessons_.frees_race |= options_.profile.library &&
                           finding.violation.invariant == Invariant::ordered && ops.size() == 2 &&
                           std::holds_alternative<op::Free>(ops[1]);
    if (options_.on_finding) options_.on_finding(finding);
    std::erase_if(result_.findings, [&](const Finding& old) { return finding.replaces(old); });
    result_.findings.push_back(std::move(finding));
  }

  bool has_cause(const Diagnosis& diagnosis) const {
    return std::ranges::any_of(result_.findings, [&](const Finding& old) {
      return old.diagnosis.cause == diagnosis.cause;
    });
  }

  /// A program with a known id may give a shorter finding, or come from another fault.
  void look_again(const Reducer& reducer, const Program& program, const std::string& id) {
    const auto old = std::ranges::find(result_.findings, id, &Finding::id);
    if (fresh_starts_[id] >= kMostFreshStarts) return;
    if (old == result_.findings.end()) return look_behind(reducer, program, id);
    const std::size_t length = old->program.ops.size();
    const auto is_elsewhere = [&](const Diagnosis& diagnosis) {
      return diagnosis.names_a_function() && !has_cause(diagnosis);
    };
    if ((length <= kShortFinding || length >= kLongFinding) &&
        (!options_.symbolize || !is_elsewhere(reducer.first_diagnosis(program))))
      return;
    ++fresh_starts_[id];
    std::optional<Finding> finding = reducer.finding(program);
    if (!finding || !finding->recurs || finding->id != id) return;
    if (is_elsewhere(finding->diagnosis)) {
      finding->former_id = finding->id = unused_id(*finding);
      return add(std::move(*finding));
    }
    if (finding->program.ops.size() < length && finding->replaces(*old)) add(std::move(*finding));
  }

  /// A finding that covers this one may be about the same call in another function.
  void look_behind(const Reducer& reducer, const Program& program, const std::string& id) {
    const auto is_apart = [&](const Diagnosis& diagnosis) {
      return !diagnosis.caller.empty() &&
             std::ranges::none_of(result_.findings, [&](const Finding& old) {
               return covers(old.id, id) && old.diagnosis.caller == diagnosis.caller;
             });
    };
    if (!options_.symbolize || id.find(".cu") == id.npos) return;
    if (!is_apart(reducer.first_diagnosis(program))) return;
    ++fresh_starts_[id];
    std::optional<Finding> finding = reducer.finding(program);
    if (finding && finding->recurs && finding->id == id && is_apart(finding->diagnosis))
      add(std::move(*finding));
  }

  std::string unused_id(Finding finding) const {
    const std::string way = finding.violation.way;
    for (int number = 2; std::ranges::count(result_.findings, finding.id, &Finding::id) != 0;
         ++number) {
      finding.violation.way = fmt::format("{}{}{}", way, way.empty() ? "" : "-", number);
      finding.id = finding_id(finding.violation, finding.program);
    }
    return finding.id;
  }

  const Executor& execute_;
  const CampaignOptions& options_;
  Lessons lessons_;
  CampaignResult result_;
  /// The ids of the findings, and of their signs, each with the site of its crash.
  std::set<std::pair<std::string, std::uint64_t>> known_;
  std::map<std::string, std::uint64_t> recurrences_;
  std::map<std::pair<std::string, std::uint64_t>, std::uint64_t> shrank_to_known_;
  std::map<std::string, std::vector<std::uint64_t>> sites_;
  std::map<std::string, int> fresh_starts_;
  /// Of the run that is being recorded.
  bool followed_reset_ = false;
  bool going_ = true;
};

}  // namespace

CampaignResult run_campaign(const Executor& execute, const CampaignOptions& options) {
  return Campaign(execute, options).run();
}

}  // namespace vmmref
