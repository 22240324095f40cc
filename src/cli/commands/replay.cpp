#include "cli/commands/subjects.h"
#include "oracle/judge/runner.h"
#include "oracle/reference_subject.h"
#include "report/replay_report.h"
#include "vmmref/cuda_driver.h"
#include "vmmref/recorder.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// As the allocator would at exit; on standard error if standard output is for JSON.
void print_usage_log(const Replay& replay, bool json) {
  const Config config = parse_config(replay.input.program.config).value();
  for (std::size_t device = 0; config.usage_log && device < replay.result.stats.size(); ++device) {
    fmt::print(
        json ? stderr : stdout, "{}\n",
        usage_line(static_cast<int>(device), replay.result.stats[device], config.usage_log_mb));
  }
}

/// Runs the reference, and exports its first run as it stands before the closing checks.
Executor exporting_to(std::string& pickle) {
  return [&pickle](const Program& program, const RunOptions& options) {
    if (!pickle.empty()) return in_process(reference_subject())(program, options);
    std::optional<Recorder> recorder;
    const auto factory = [&](Driver& driver, const std::string& config, const Callbacks& own) {
      recorder.emplace(driver, parse_config(config).value(), SIZE_MAX);
      return std::make_unique<ReferenceSubject>(recorder->driver(), config,
                                                recorder->callbacks(own));
    };
    Runner runner(program, factory, options);
    while (runner.step()) {
    }
    pickle = recorder->torch_snapshot(
        dynamic_cast<ReferenceSubject&>(*runner.app().subject).allocator());
    return runner.finish();
  };
}

}  // namespace

int replay(const ReplayArguments& arguments) {
  if (arguments.export_snapshot && arguments.subject.name != "reference") {
    throw InputError("--export-snapshot works only for the reference");
  }
  if (arguments.export_snapshot == "-") {
    throw InputError("--export-snapshot needs a file, as the report takes standard output");
  }
  require_outputs({arguments.export_snapshot}, {arguments.input.path});
  SubjectArguments chosen = arguments.subject;
  chosen.on_gpu = arguments.driver == "cuda";
  const OpenSubject subject = open_subject(chosen);
  const Loaded input = load_input(arguments.input, subject);
  if (const auto recorded = recorded_capacity(input); recorded && !arguments.input.capacity) {
    fmt::print(stderr, "note: the job ran out with --capacity {}\n", size_text(*recorded));
  }
  const std::unique_ptr<Testbed> gpu =
      chosen.on_gpu && subject.is_reference ? load_cuda_driver() : nullptr;

  ProgressLine progress;
  RunOptions options{.thorough = arguments.thorough, .gpu = gpu.get()};
  options.show_output = arguments.show_output;
  options.on_op = [&](std::size_t index) {
    if (progress.is_due())
      progress.show(fmt::format("operation {} of {}", index, input.program.ops.size()));
  };
  std::string pickle;
  const Executor execute = arguments.export_snapshot ? exporting_to(pickle) : subject.execute;
  const Replay replay{arguments.input.path, input, arguments.subject.name, arguments.driver,
                      run_program(input.program, execute, options)};
  progress.clear();
  require_modelled(replay.result);
  if (arguments.export_snapshot) write_file(*arguments.export_snapshot, pickle);
  print_report(arguments.json ? replay_json(replay) : replay_text(replay));
  if (subject.is_reference) print_usage_log(replay, arguments.json);
  return replay.result.passed() ? kDone : kFailed;
}

}  // namespace vmmref::cli
