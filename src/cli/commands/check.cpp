#include <cstring>
#include <filesystem>
#include <random>

#include "adapters/symbolizer.h"
#include "cli/commands/subjects.h"
#include "oracle/search/accepted.h"
#include "oracle/search/campaign.h"
#include "oracle/search/survey.h"
#include "oracle/threads/scheduler.h"
#include "program/statement.h"
#include "report/check_report.h"
#include "trace/input.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

constexpr double kDefaultSeconds = 10;
/// When the time is up, a finding gets this much more to be shrunk, and this much in all.
constexpr double kShrinkingSeconds = 4;
constexpr double kAllowanceSeconds = 16;
/// Fewer say too little for a pass, so a shorter search goes on for them, up to this time.
constexpr std::uint64_t kLeastPrograms = 32;
constexpr double kLeastProgramsSeconds = 4;

Profile reference_profile(const CheckArguments& arguments) {
  Profile profile;
  if (!arguments.config) return profile;
  const Expected<Config> config = parse_config(*arguments.config);
  if (!config.ok()) throw InputError("--config: " + config.status().message());
  profile.config = to_text(config.value());
  profile.page_bytes = (config.value().segment_size_mb + 1) / 2 * 2 * MiB;
  return profile;
}

CampaignOptions plan(const CheckArguments& arguments, const OpenSubject& subject) {
  CampaignOptions options;
  const InputArguments input{arguments.sweep.value_or(""), {}, arguments.config, {}};
  Program header;
  if (arguments.sweep) {
    header = load_input(input, subject).program;
  } else {
    apply_overrides(input, subject, header);
  }
  const FaultSet faults = fault_set_named(arguments.faults.value_or(subject.faults));
  if (subject.is_reference) {
    options.profile = reference_profile(arguments);
    options.profile.claims = header.claims;
  } else {
    header.limits.strict |= faults == FaultSet::all;
    options.profile = {.config = header.config, .library = survey(subject.execute, header)};
    options.symbolize = addr2line_symbolizer();
  }
  options.profile.faults = faults;
  // A program with threads takes as long as dozens of the reference's others.
  const bool explores_own = subject.is_reference && threads::Scheduler::reaches_own_code();
  options.profile.threaded_programs = header.claims.threads ? 192 : explores_own ? 8 : 0;
  options.profile.landmarks = sizes_in_settings(arguments.config.value_or(""));
  options.jobs = arguments.jobs;
  if (arguments.sweep) options.only = header;
  return options;
}

/// A subject that has been set up once may still refuse to be on a device of a few pages.
Executor abandoning(const Executor& execute, const std::function<bool()>& give_up) {
  return [=](const Program& program, RunOptions options) {
    options.give_up = [&, own = options.give_up] { return give_up() || (own && own()); };
    try {
      if (!give_up()) return execute(program, options);
    } catch (const InputError&) {  // The report counts it.
    }
    return RunResult{{.stopped = true, .abandoned = true}};
  };
}

/// Why finding nothing would be no pass.
std::optional<std::string> shortfall(const CheckArguments& arguments, const Scope& scope,
                                     const CampaignResult& result) {
  const std::uint64_t judged = scope.judged_programs();
  if (interrupted() != 0)
    return fmt::format("it was ended by a signal ({})", strsignal(interrupted()));
  for (const auto& [what, count] : scope.unmodelled) {
    if (what.starts_with(kForeignRuntime)) return unmodelled_text(printable(what));
  }
  if (judged < scope.programs / 2) {
    return "most programs could not be judged: " +
           (scope.unmodelled.empty() ? "the subject could not be set up for them"
                                     : unmodelled_text(printable(scope.unmodelled.begin()->first)));
  }
  if (result.sweep_cut_short) return "the sweep was not finished; raise --seconds";
  if (arguments.sweep ? scope.driver_calls != 0 : judged >= kLeastPrograms) return std::nullopt;
  if (arguments.sweep) return "the program makes no driver call, so there is nothing to sweep";
  return fmt::format("only {} programs were judged, and a pass takes {}; raise {}", judged,
                     kLeastPrograms, arguments.programs ? "--programs" : "--seconds");
}

Accepted read_accepted(const CheckArguments& arguments) {
  std::error_code error;
  if (!arguments.accepted) return {};
  const std::string& path = *arguments.accepted;
  if (arguments.update_accepted && !std::filesystem::exists(path, error)) return {};
  const std::string text = read_input(path);
  return read_at(printable(path), [&] { return Accepted(text); });
}

std::string save(const Finding& finding, const CheckArguments& arguments) {
  std::error_code ignored;  // write_file says what is wrong.
  const std::filesystem::path folder = arguments.out;
  std::filesystem::create_directories(folder, ignored);
  std::string path = folder / (finding.id + ".vmm");
  // An earlier finding may be the very program that is swept.
  if (arguments.sweep && std::filesystem::equivalent(*arguments.sweep, path, ignored))
    path = folder / (finding.id + ".again.vmm");
  write_file(path, finding_file(finding));
  return path;
}

/// The file is read again, since another check may have added to it.
void accept(const std::vector<SavedFinding>& findings, const CheckArguments& arguments) {
  with_file_locked(arguments.accepted.value(), [&] {
    Accepted accepted = read_accepted(arguments);
    for (const SavedFinding& saved : findings) {
      if (!saved.accepted && !accepted.has(saved.finding.id)) accepted.add(saved.finding);
    }
    if (accepted.text() != file_bytes(*arguments.accepted))
      write_file(*arguments.accepted, accepted.text());
  });
}

/// Which cause a finding has may depend on what else was found.
void settle_causes(std::vector<SavedFinding>& findings, const Accepted& accepted) {
  std::vector<const Finding*> all;
  all.reserve(findings.size());
  for (const SavedFinding& saved : findings) all.push_back(&saved.finding);
  for (auto& [finding, path, is_accepted] : findings) {
    const std::string cause = cause_among(finding, all);
    if (cause == std::exchange(finding.diagnosis.cause, cause)) continue;
    is_accepted |= accepted.has(finding);
    write_file(path, finding_file(finding));
  }
}

}  // namespace

int check(const CheckArguments& arguments) {
  const double seconds =
      arguments.seconds.value_or(arguments.programs ? kMostSeconds : kDefaultSeconds);
  require_seconds(seconds);
  require_folder(arguments.out, true);
  if (arguments.update_accepted && arguments.accepted == "-")
    throw InputError("--update-accepted needs a file, and not standard input");
  const std::optional<std::string> none, &kept = arguments.accepted;
  require_outputs(
      {arguments.junit, arguments.html, arguments.sarif, arguments.update_accepted ? kept : none},
      {arguments.sweep, file_of(arguments.subject), arguments.update_accepted ? none : kept});
  const OpenSubject subject = open_subject(arguments.subject);
  const Accepted accepted = read_accepted(arguments);
  Check check{arguments.subject.name, arguments.seed.value_or(std::random_device()())};
  check.title = subject.title;
  CampaignOptions options = plan(arguments, subject);
  options.seed = check.seed;

  catch_interrupts();
  ProgressLine progress;
  options.keep_shrinking = [&] {
    if (progress.is_due()) progress.show(fmt::format("{:.0f} s: shrinking", progress.seconds()));
    return interrupted() == 0 && progress.seconds() < seconds + kShrinkingSeconds;
  };
  options.on_finding = [&](const Finding& finding) {
    const std::string path = save(finding, arguments);
    std::erase_if(check.findings, [&](const SavedFinding& old) {
      return finding.replaces(old.finding) &&
             (old.path == path || std::remove(old.path.c_str()) == 0);
    });
    check.findings.push_back({finding, path, accepted.has(finding)});
  };
  options.on_run = [&](const RunResult& run) { check.scope.add(run); };
  options.keep_going = [&](const CampaignResult& so_far) {
    if (progress.is_due()) {
      progress.show(fmt::format("{:.0f} s: {} programs, {} findings", progress.seconds(),
                                so_far.programs, so_far.findings.size()));
    }
    const bool lacks_programs = seconds > 0 && !arguments.sweep && check.new_findings() == 0 &&
                                check.scope.judged_programs() < kLeastPrograms;
    return interrupted() == 0 &&
           progress.seconds() < std::max(seconds, lacks_programs ? kLeastProgramsSeconds : 0) &&
           so_far.programs < arguments.programs.value_or(UINT64_MAX) &&
           !(arguments.first && check.new_findings() != 0);
  };
  // After a signal there is time to run a finding once more, but not to wait for a hang.
  double deadline = seconds + kAllowanceSeconds;
  const auto give_up = [&] {
    if (interrupted() != 0) deadline = std::min(deadline, progress.seconds() + 1);
    return progress.seconds() > deadline;
  };
  const CampaignResult result = run_campaign(
      subject.is_reference ? subject.execute : abandoning(subject.execute, give_up), options);
  progress.clear();

  check.seconds = progress.seconds();
  settle_causes(check.findings, accepted);
  check.incomplete = shortfall(arguments, check.scope, result);
  const bool has_findings = check.new_findings() != 0;
  if (has_findings && arguments.first) check.incomplete.reset();
  print_report(arguments.json ? check_json(check) : check_text(check));
  for (const auto& [finding, path, is_accepted] : check.findings) {
    if (!is_accepted || finding.violation.signature.empty() || accepted.has(finding.id) ||
        accepted.has(finding.diagnosis.cause))
      continue;
    fmt::print(
        stderr,
        "note: the line that accepts {} accepts others like it too; put this id in its place\n",
        finding.id);
  }
  if (!has_findings && !check.findings.empty() &&
      2 * check.scope.ended_early > check.scope.programs) {
    fmt::print(stderr,
               "note: {} of {} programs ended early, so the accepted findings may hide others\n",
               check.scope.ended_early, check.scope.programs);
  }
  if (arguments.junit) write_file(*arguments.junit, check_junit(check));
  if (arguments.html) write_file(*arguments.html, check_html(check));
  if (arguments.sarif) write_file(*arguments.sarif, check_sarif(check, arguments.version));
  if (check.incomplete) {
    fmt::print(stderr, "{}: {}\n", has_findings ? "note" : "vmmref: this is no pass",
               *check.incomplete);
    if (!has_findings) return interrupted() != 0 ? 128 + interrupted() : kBadInput;
  }
  if (!arguments.update_accepted) return has_findings ? kFailed : kDone;
  accept(check.findings, arguments);
  return kDone;
}

}  // namespace vmmref::cli
