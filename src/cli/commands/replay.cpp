#include "cli/commands/subjects.h"
#include "cli/commands/support.h"
#include "report/replay_report.h"
#include "vmmref/cuda_driver.h"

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

}  // namespace

int replay(const ReplayArguments& arguments) {
  if (arguments.driver == "cuda" && arguments.subject.name != "reference") {
    throw InputError("only the reference runs on --driver cuda; other subjects run on the mock");
  }
  const OpenSubject subject = open_subject(arguments.subject);
  const Loaded input = load_input(arguments.input, subject);
  const std::unique_ptr<Testbed> gpu = arguments.driver == "cuda" ? load_cuda_driver() : nullptr;

  ProgressLine progress;
  RunOptions options{.thorough = arguments.thorough, .gpu = gpu.get()};
  options.on_op = [&](std::size_t index) {
    if (progress.is_due())
      progress.show(fmt::format("operation {} of {}", index, input.program.ops.size()));
  };
  const Replay replay{arguments.input.path, input, arguments.subject.name, arguments.driver,
                      run_program(input.program, subject.execute, options)};
  progress.clear();
  require_modelled(replay.result);
  fmt::print("{}", arguments.json ? replay_json(replay) : replay_text(replay));
  if (subject.is_reference) print_usage_log(replay, arguments.json);
  return replay.result.passed() ? kDone : kFailed;
}

}  // namespace vmmref::cli
