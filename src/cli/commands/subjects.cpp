#include "cli/commands/subjects.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "adapters/library_subject.h"
#include "adapters/peers.h"
#include "adapters/sanitizers.h"
#include "adapters/subprocess.h"
#include "cli/commands/support.h"
#include "explain/explain.h"
#include "explain/torch_start.h"
#include "oracle/reference_subject.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// Starts the command again unless it has these settings. A library that is loaded already cannot
/// be replaced in any other way, and a sanitizer reads the environment that the process began with.
void restart_with(const std::vector<StartSetting>& settings) {
  bool changed = false;
  for (const auto& [variable, text] : settings) {
    const std::string old = environment_variable(variable.c_str());
    if (old.find(text) != std::string::npos) continue;
    // The first library wins, and the last option, so the user's own options still hold.
    setenv(variable.c_str(), fmt::format("{}{}{}", text, old.empty() ? "" : ":", old).c_str(), 1);
    changed = true;
  }
  if (!changed) return;
  std::vector<std::string> words;
  std::ifstream command_line("/proc/self/cmdline");
  for (std::string word; std::getline(command_line, word, '\0');) words.push_back(word);
  std::vector<char*> pointers(words.size() + 1);
  std::transform(words.begin(), words.end(), pointers.begin(), [](auto& w) { return w.data(); });
  execv("/proc/self/exe", pointers.data());
  throw InputError(
      fmt::format("cannot start again with what the subject needs: {}", std::strerror(errno)));
}

/// A preset applies before the other settings of its string, so layers cannot simply be joined.
std::string layered_config(const std::string& own, const std::string& flag) {
  const auto over = [](const Expected<Config>& base, const std::string& text) {
    if (!base.ok()) throw InputError(base.status().message());
    return parse_config(text, base.value());
  };
  const Expected<Config> config = over(over(config_from_environment(), own), flag);
  if (!config.ok()) throw InputError("--config: " + config.status().message());
  return to_text(config.value());
}

std::string storable(const std::string& config) {
  if (config.find('#') == std::string::npos && config == printable(config)) return config;
  throw InputError("--config: a program cannot hold settings with '#' or a control character");
}

}  // namespace

OpenSubject open_subject(const SubjectArguments& arguments, Company company) {
  const std::string& name = arguments.name;
  SubjectLibrary library{.path = name, .names = arguments.functions};
  std::erase_if(library.names, [](const auto& entry) { return entry.second.empty(); });
  if (!library.names.empty() && (name == "reference" || is_peer(name))) {
    throw InputError(fmt::format("--{} names a function of a shared library, and {} is none",
                                 library.names.begin()->first, quote(name)));
  }
  double max_waste = 0;
  try {
    if (arguments.max_waste) max_waste = parse_max_waste(*arguments.max_waste);
  } catch (const InputError& error) {
    throw InputError(std::string("--max-waste: ") + error.what());
  }
  if (name == "reference")
    return {name,     in_process(reference_subject()), true, arguments.limits, arguments.claims,
            max_waste};

  std::string title = name;
  if (std::error_code error; is_peer(name)) {
    const Peer peer = prepare_peer(name);
    std::vector<StartSetting> preload;
    preload.reserve(peer.preload.size());
    for (const std::filesystem::path& each : peer.preload) preload.push_back({"LD_PRELOAD", each});
    restart_with(preload);
    title = peer.title;
    library = {.path = peer.library, .load_once = company == Company::alone};
  } else if (std::filesystem::is_regular_file(name, error)) {
    library.path = std::filesystem::absolute(name);
    restart_with(sanitizer_settings(library.path));
  } else {
    throw InputError("unknown subject " + quote(name) +
                     "; use reference, torch, torch:PREFIX, rmm, or the path of a shared library");
  }
  return {title,
          library_executor(library),
          false,
          arguments.limits,
          arguments.claims,
          max_waste,
          name == "torch" || name.starts_with("torch:")};
}

void apply_overrides(const InputArguments& arguments, const OpenSubject& subject,
                     Program& program) {
  if (arguments.capacity) program.capacity_bytes = capacity_argument(*arguments.capacity);
  try {
    program.limits = parse_limits(subject.limits, program.limits);
  } catch (const InputError& error) {
    throw InputError(std::string("--limits: ") + error.what());
  }
  try {
    program.claims = parse_claims(subject.claims, program.claims);
  } catch (const InputError& error) {
    throw InputError(std::string("--claims: ") + error.what());
  }
  if (subject.max_waste != 0) program.claims.max_waste = subject.max_waste;
  if (subject.is_reference) {
    program.config = layered_config(program.config, arguments.config.value_or(""));
    return;
  }
  if (arguments.config) program.config = storable(*arguments.config);
  // If the subject dies, its own limits must still be known.
  Program empty{program.capacity_bytes, program.driver, program.config};
  empty.limits = program.limits;
  const RunResult set_up = subject.execute(empty, {.close = false});
  require_modelled(set_up);
  if (!set_up.stopped) program.limits = set_up.limits;
}

Loaded read_file(const InputArguments& arguments, SettingsOf settings) {
  ProgressLine progress;
  const auto show = [&](Bytes done_bytes, Bytes total_bytes) {
    if (!progress.is_due()) return;
    progress.show(fmt::format("reading: {} of {}", rounded_size_text(done_bytes),
                              rounded_size_text(total_bytes)));
  };
  return load_file(arguments.path, arguments.device, settings, show);
}

Loaded load_input(const InputArguments& arguments, const OpenSubject& subject) {
  Loaded loaded =
      read_file(arguments, subject.is_reference ? SettingsOf::reference : SettingsOf::any_subject);
  if (subject.is_torch && loaded.trace)
    loaded.program = to_torch_program(*loaded.trace, arguments.config);
  apply_overrides(arguments, subject, loaded.program);
  if (loaded.trace) {
    for (const std::string& warning : loaded.trace->warnings)
      fmt::print(stderr, "note: {}\n", warning);
  }
  return loaded;
}

std::optional<Bytes> recorded_capacity(const Loaded& input) {
  const auto bytes = input.trace ? vmmref::recorded_capacity(*input.trace) : std::nullopt;
  return bytes <= kMaxCapacityBytes ? bytes : std::nullopt;
}

void require_modelled(const RunResult& result) {
  if (result.unmodelled) throw InputError(unmodelled_text(printable(result.unmodelled->message)));
}

}  // namespace vmmref::cli
