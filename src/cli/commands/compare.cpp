#include <filesystem>

#include "adapters/installed/peers.h"
#include "cli/commands/subjects.h"
#include "report/replay_report.h"

namespace vmmref::cli {
namespace {

struct Contender {
  OpenSubject subject;
  std::optional<std::string> config;
};

/// PyTorch without settings stands for both of its modes.
void add_contenders(const std::string& word, SubjectArguments library,
                    std::vector<Contender>& contenders) {
  std::error_code error;
  const std::size_t at = std::filesystem::exists(word, error) ? std::string::npos : word.rfind('@');
  const std::string name = word.substr(0, at);
  if (is_peer(name) || name == "reference") library = {.max_waste = library.max_waste};
  library.name = name;
  const OpenSubject subject = open_subject(library, Company::shared);
  if (at != std::string::npos) return contenders.push_back({subject, word.substr(at + 1)});
  contenders.push_back({subject, ""});
  if (subject.is_torch) {
    contenders.push_back({subject, "expandable_segments:True"});
  }
}

}  // namespace

int compare(const CompareArguments& arguments) {
  std::vector<Contender> contenders{{open_subject({}), arguments.input.config}};
  for (const std::string& word : arguments.subjects)
    add_contenders(word, arguments.library, contenders);
  Loaded input = read_file(arguments.input, SettingsOf::any_subject);
  if (const auto recorded = recorded_capacity(input)) input.program.capacity_bytes = recorded;
  // A file's own settings are for one subject, and what it expects is too.
  input.program.config.clear();
  std::erase_if(input.program.ops,
                [](const Op& op) { return std::holds_alternative<op::Expect>(op); });

  Comparison comparison{arguments.input.path, {}};
  ProgressLine progress;
  bool sound = true;
  for (const auto& [subject, config] : contenders) {
    if (progress.is_due()) progress.show("running " + subject.title);
    Program program = input.program;
    apply_overrides({"", arguments.input.capacity, config, {}}, subject, program);
    RunResult result = run_program(program, subject.execute, {.thorough = false});
    require_modelled(result);
    sound &= result.violations.empty();
    comparison.rows.push_back({subject.title, program.config, std::move(result)});
    sound &= !arguments.fail_on_avoidable_oom ||
             avoidable_ooms(comparison.rows.back().result, comparison.reference()).empty();
  }
  progress.clear();
  print_report(arguments.json ? comparison_json(comparison) : comparison_text(comparison));
  return sound ? kDone : kFailed;
}

}  // namespace vmmref::cli
