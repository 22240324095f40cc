#include <filesystem>
#include <random>

#include "cli/commands/support.h"
#include "report/check_report.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

Profile profile_for(const CheckArguments& arguments) {
  Profile profile;
  if (!arguments.config) return profile;
  const Expected<Config> config = parse_config(*arguments.config);
  if (!config.ok()) throw InputError("--config: " + config.status().message());
  profile.config = to_text(config.value());
  profile.page_bytes = (config.value().segment_size_mb + 1) / 2 * 2 * MiB;
  return profile;
}

std::string save(const Finding& finding, const std::filesystem::path& folder) {
  std::error_code ignored;  // write_file says what is wrong.
  std::filesystem::create_directories(folder, ignored);
  std::string path = folder / (finding.id + ".vmm");
  write_file(path, finding_file(finding));
  return path;
}

/// Finds out now, and not after the time has been spent.
void require_folder(const std::filesystem::path& path, bool may_create) {
  std::error_code error;
  std::filesystem::path existing = std::filesystem::absolute(path.empty() ? "." : path, error);
  while (may_create && !std::filesystem::exists(existing, error) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  if (!std::filesystem::is_directory(existing, error)) {
    throw InputError(printable(existing.string()) + " is not a folder");
  }
}

}  // namespace

int check(const CheckArguments& arguments) {
  const Executor execute = executor_for(arguments.subject);
  require_folder(arguments.out, true);
  if (arguments.junit) require_folder(std::filesystem::path(*arguments.junit).parent_path(), false);
  Check check{arguments.subject, arguments.seed.value_or(std::random_device()())};
  CampaignOptions options{check.seed, profile_for(arguments)};
  if (arguments.sweep) {
    options.only =
        load_input({*arguments.sweep, {}, arguments.config.value_or(""), {}}, arguments.subject)
            .program;
  }

  catch_interrupts();
  ProgressLine progress;
  options.keep_shrinking = [] { return !interrupted(); };
  options.on_finding = [&](const Finding& finding) {
    check.findings.push_back({finding, save(finding, arguments.out)});
  };
  options.keep_going = [&](const CampaignResult& so_far) {
    if (progress.is_due()) {
      progress.show(fmt::format("{:.0f} of {:g} s: {} programs, {} findings", progress.seconds(),
                                arguments.seconds, so_far.programs, so_far.findings.size()));
    }
    return !interrupted() && progress.seconds() < arguments.seconds;
  };
  const CampaignResult result = run_campaign(execute, options);
  progress.clear();

  check.seconds = progress.seconds();
  check.programs = result.programs;
  check.operations = result.operations;
  fmt::print("{}", arguments.json ? check_json(check) : check_text(check));
  if (result.sweep_cut_short)
    fmt::print(stderr, "note: the sweep was not finished; raise --seconds\n");
  if (arguments.junit) write_file(*arguments.junit, check_junit(check));
  return check.findings.empty() ? kDone : kFailed;
}

}  // namespace vmmref::cli
