#pragma once

#include <optional>

#include "cli/commands/arguments.h"
#include "report/run_report.h"

namespace vmmref::cli {

/// Runs the command of `vmmref run`, as often as is wanted. Throws InputError.
class Launcher {
 public:
  /// Changes our own environment to the command's.
  explicit Launcher(const RunArguments& arguments);

  /// In the user's terminal. A signal goes to the command, and there is still a report.
  RunReport run(const std::vector<Fault>& faults) const;

  /// With no fault, it notes RunReport::sites. With no input, and its output kept for the report.
  /// It takes its children with it, and a signal to us kills it too, as does the end of `seconds`.
  RunReport run_quietly(double seconds, const std::optional<ProcessFault>& fault = {}) const;

 private:
  const RunArguments& arguments_;
  std::vector<std::string> variables_;
  std::optional<std::string> gpu_;
};

/// Adds each process that has kept a record in the folder.
void add_records(const std::string& folder, RunReport& report);

}  // namespace vmmref::cli
