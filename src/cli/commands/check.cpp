#include <filesystem>
#include <random>

#include "cli/commands/subjects.h"
#include "cli/commands/support.h"
#include "oracle/survey.h"
#include "report/accepted.h"
#include "report/check_report.h"
#include "trace/input.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// A finding that is being shrunk when the time is up gets this much more.
constexpr double kGraceSeconds = 10;

FaultSet fault_set(const CheckArguments& arguments, const OpenSubject& subject) {
  const std::string word = arguments.faults.value_or(subject.is_reference ? "all" : "memory");
  return word == "all" ? FaultSet::all : word == "memory" ? FaultSet::memory : FaultSet::none;
}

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
  const FaultSet faults = fault_set(arguments, subject);
  if (subject.is_reference) {
    options.profile = reference_profile(arguments);
  } else {
    header.limits.strict |= faults == FaultSet::all;
    options.profile = {.config = header.config, .library = survey(subject.execute, header)};
  }
  options.profile.faults = faults;
  if (arguments.sweep) options.only = header;
  return options;
}

/// A subject that has been set up once may still refuse to be on a device of a few pages.
Executor skipping_refusals(const Executor& execute) {
  return [execute](const Program& program, const RunOptions& options) {
    try {
      return execute(program, options);
    } catch (const InputError&) {
      RunResult skipped;
      skipped.stopped = true;
      return skipped;
    }
  };
}

Accepted read_accepted(const CheckArguments& arguments) {
  std::error_code error;
  if (!arguments.accepted) return {};
  const std::string& path = *arguments.accepted;
  if (arguments.update_accepted && !std::filesystem::exists(path, error)) return {};
  const std::string text = read_input(path);
  try {
    return Accepted(text);
  } catch (const InputError& wrong) {
    throw InputError(printable(path) + ": " + wrong.what());
  }
}

std::string save(const Finding& finding, const std::filesystem::path& folder) {
  std::error_code ignored;  // write_file says what is wrong.
  std::filesystem::create_directories(folder, ignored);
  std::string path = folder / (finding.id + ".vmm");
  write_file(path, finding_file(finding));
  return path;
}

}  // namespace

int check(const CheckArguments& arguments) {
  require_folder(arguments.out, true);
  for (const std::optional<std::string>& file : {arguments.junit, arguments.accepted}) {
    if (file) require_folder_of(*file);
  }
  const OpenSubject subject = open_subject(arguments.subject);
  Accepted accepted = read_accepted(arguments);
  Check check{arguments.subject.name, arguments.seed.value_or(std::random_device()())};
  check.title = subject.title;
  CampaignOptions options = plan(arguments, subject);
  options.seed = check.seed;
  if (const auto& library = options.profile.library) {
    const auto has = [&](std::string_view function) {
      return std::count(library->lacks.begin(), library->lacks.end(), function) == 0;
    };
    check.abilities.emplace();
    check.abilities->trim = has("trim");
    check.abilities->stats = has("stats");
    check.abilities->free_space = has("free_space");
    check.abilities->record_stream = has("record_stream");
    check.abilities->pools = has("pool_alloc");
  }

  catch_interrupts();
  ProgressLine progress;
  options.keep_shrinking = [&] {
    if (progress.is_due()) progress.show(fmt::format("{:.0f} s: shrinking", progress.seconds()));
    return !interrupted() && progress.seconds() < arguments.seconds + kGraceSeconds;
  };
  options.on_finding = [&](const Finding& finding) {
    std::erase_if(check.findings, [&](const SavedFinding& old) {
      return covers(finding.id, old.finding.id) && std::remove(old.path.c_str()) == 0;
    });
    check.findings.push_back({finding, save(finding, arguments.out), accepted.has(finding.id)});
  };
  options.keep_going = [&](const CampaignResult& so_far) {
    if (progress.is_due()) {
      progress.show(fmt::format("{:.0f} of {:g} s: {} programs, {} findings", progress.seconds(),
                                arguments.seconds, so_far.programs, so_far.findings.size()));
    }
    return !interrupted() && progress.seconds() < arguments.seconds &&
           !(arguments.first && check.new_findings() != 0);
  };
  const CampaignResult result = run_campaign(
      subject.is_reference ? subject.execute : skipping_refusals(subject.execute), options);
  progress.clear();

  check.seconds = progress.seconds();
  check.programs = result.programs;
  check.operations = result.operations;
  check.unmodelled = result.unmodelled;
  print_report(arguments.json ? check_json(check) : check_text(check));
  if (result.sweep_cut_short)
    fmt::print(stderr, "note: the sweep was not finished; raise --seconds\n");
  if (arguments.junit) write_file(*arguments.junit, check_junit(check));
  std::uint64_t unjudged = 0;
  for (const auto& [what, programs] : check.unmodelled) unjudged += programs;
  if (check.new_findings() == 0 && unjudged > check.programs / 2) {
    throw InputError("most programs could not be judged, so this is no pass: " +
                     unmodelled_text(printable(check.unmodelled.begin()->first)));
  }
  if (!arguments.update_accepted) return check.new_findings() == 0 ? kDone : kFailed;
  for (const SavedFinding& saved : check.findings) {
    if (!saved.accepted) accepted.add(saved.finding);
  }
  write_file(*arguments.accepted, accepted.text());
  return kDone;
}

}  // namespace vmmref::cli
