// What `vmmref run` prints.
#pragma once

#include "oracle/command/command.h"

namespace vmmref {

/// Of "misuse", "races" and "leaks", those that had something to judge.
std::vector<std::string> judged_checks(const RunReport& report);

struct SkippedInRun {
  std::string what;
  std::string why;
};
std::vector<SkippedInRun> skipped_in(const RunReport& report);

/// As --fail takes it.
std::string fault_flag(const Fault& fault);

std::string run_text(const RunReport& report);
std::string run_json(const RunReport& report);

/// What follows --fail in a shell command that makes this run of a sweep alone; and that command.
std::string flag_of(const CommandSweep& sweep, const ProcessFault& armed);
std::string rerun(const CommandSweep& sweep, const ProcessFault& armed);

std::string sweep_text(const CommandSweep& sweep);
std::string sweep_json(const CommandSweep& sweep);

}  // namespace vmmref
