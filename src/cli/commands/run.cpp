// `vmmref run`: somebody's own program, on the stand-ins or on a GPU.
#include "cli/commands/launcher.h"
#include "shim/run_record.h"

namespace vmmref::cli {
namespace {

Call call_argument(std::string_view name) {
  if (name.ends_with("_v2")) name.remove_suffix(3);
  if (const std::optional<Call> call = call_counting(name)) return *call;
  std::string names;
  for (const CallRow& row : kCalls) names += fmt::format("{}, ", row.name);
  throw InputError(
      fmt::format("--fail: {} cannot be made to fail; take one of {}or its twin in the runtime, "
                  "such as cudaMalloc",
                  quote(name), names));
}

Fault fault_argument(const std::string& text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  const Call call = call_argument(std::string_view(text).substr(0, colon));
  if (auto fault = shim::parse_fault(std::string(name_of(call)) + text.substr(colon)))
    return *fault;
  throw InputError("--fail: " + quote(text) + " is not CALL:K or CALL:K+, with K counted from 1");
}

}  // namespace

int run_command(const RunArguments& arguments) {
  std::vector<Fault> faults(arguments.faults.size());
  std::transform(arguments.faults.begin(), arguments.faults.end(), faults.begin(), fault_argument);
  if (arguments.command.empty())
    throw InputError("run: give the command after --, as in vmmref run -- ./allocator_test");
  if (arguments.driver == "cuda" && arguments.devices != 1)
    throw InputError("--devices is for the mock; on GPUs, choose them with CUDA_VISIBLE_DEVICES");
  if (arguments.sweep) return sweep_command(arguments);
  RunReport report = Launcher(arguments).run(faults);
  for (std::size_t i = 0; i < faults.size(); ++i) {
    if (!report.has_fired({faults[i], arguments.process}))
      report.faults_not_fired.push_back(arguments.faults[i]);
  }
  fmt::print(arguments.json ? stdout : stderr, "{}",
             arguments.json ? run_json(report) : run_text(report));
  if (report.failed()) return kFailed;
  return report.passed() ? kDone : kBadInput;
}

}  // namespace vmmref::cli
