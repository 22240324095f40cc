// From a subject's name on the command line to something that runs programs.
#pragma once

#include <string>

#include "cli/commands/arguments.h"
#include "cli/commands/terminal.h"
#include "oracle/judge/execute.h"
#include "trace/load.h"

namespace vmmref::cli {

struct OpenSubject {
  std::string title;
  Executor execute;
  bool is_reference = false;
  /// From --limits, --claims and --max-waste.
  std::string limits{};
  std::string claims{};
  double max_waste = 0;
  /// A snapshot's segments and settings mean something to it.
  bool is_torch = false;
  /// What --faults is unless it is given.
  std::string faults = "all";
};

/// Whether other subjects will be opened in this process too, so that this one must stay out of it.
enum class Company { alone, shared };

/// May start the whole command again, with a library preloaded, so it comes before any input is
/// read.
OpenSubject open_subject(const SubjectArguments& arguments, Company company = Company::alone);

/// Applies --capacity, --limits, --claims, --max-waste and --config. The reference's settings lie
/// over the program's, key by key, and those over VMMREF_ALLOC_CONF. Another subject's replace the
/// program's.
void apply_overrides(const InputArguments& arguments, const OpenSubject& subject, Program& program);

ReadProgress shown_on(ProgressLine& line);
Loaded read_file(const InputArguments& arguments, SettingsOf settings);

/// Loads the file with its overrides, and tells the user of its warnings. PyTorch gets a
/// snapshot's own settings and starting state, as far as --config allows.
Loaded load_input(const InputArguments& arguments, const OpenSubject& subject);

/// What a trace's job could have at its last OOM, if that is known and a device can have it.
std::optional<Bytes> recorded_capacity(const Loaded& input);

/// Throws InputError if the run met something that the stand-ins do not model.
void require_modelled(const RunResult& result);

}  // namespace vmmref::cli
