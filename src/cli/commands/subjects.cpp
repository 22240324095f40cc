#include "cli/commands/subjects.h"

#include <filesystem>
#include <fstream>

#include "adapters/installation.h"
#include "adapters/installed/peers.h"
#include "adapters/library_exports.h"
#include "adapters/library_subject.h"
#include "adapters/python_module.h"
#include "adapters/sanitizers.h"
#include "adapters/support_folder.h"
#include "driver/cuda/api.h"
#include "explain/explain.h"
#include "explain/torch_start.h"
#include "oracle/reference_subject.h"
#include "program/operations.h"
#include "program/statement.h"
#include "vmmref/cuda_driver.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// Starts the command again, as this program with these words before its arguments. A library that
/// is loaded already cannot be replaced in any other way, and a sanitizer reads the environment
/// that the process began with.
[[noreturn]] void restart(const std::filesystem::path& program = "/proc/self/exe",
                          std::vector<std::string> words = {}) {
  std::ifstream command_line("/proc/self/cmdline");
  std::string word;
  if (!words.empty()) std::getline(command_line, word, '\0');
  while (std::getline(command_line, word, '\0')) words.push_back(word);
  replace_process(program, words);
}

void enter_python(const std::filesystem::path& python) {
  if (is_in_python() && python == environment_variable(kPythonVariable)) return;
  if (is_in_python()) {
    throw InputError(fmt::format(
        "one command has one Python, and its subjects need {} and {}; install them side by side",
        quote(environment_variable(kPythonVariable)), quote(python.string())));
  }
  setenv(kPythonVariable, python.c_str(), 1);
  // A saved program must replay, and NumPy's threads would only slow each fork.
  setenv("PYTHONHASHSEED", "0", 0);
  setenv("OPENBLAS_NUM_THREADS", "1", 0);
  restart(python, {python, "-Bu", support_file("adapters/python_host.py")});
}

/// So that each run is a fork of this process. Where that would not be true to the module, it
/// starts again and imports less: only what the module imports first, and then nothing.
void import_ahead(const std::filesystem::path& file) {
  constexpr const char* kSetbacks = "VMMREF_PYTHON_SETBACKS";
  const std::string setbacks = environment_variable(kSetbacks);
  if (setbacks.size() == 2) return;
  const auto load = [&] {
    setbacks.empty() ? (void)import_module(file) : import_dependencies(file);
  };
  if (is_loadable_ahead([&] { guard_import(file, load); }) && !python_has_threads()) return;
  if (setbacks.empty()) {
    fmt::print(stderr,
               "note: {} uses a device or starts a thread as it is imported, so each program "
               "imports it again. It is faster to do that in init.\n",
               printable(file.string()));
  }
  setenv(kSetbacks, (setbacks + "x").c_str(), 1);
  restart();
}

/// In each child, since a GPU cannot be used after a fork.
Executor on_gpu(Executor inner, const std::string& driver_path) {
  return [inner = std::move(inner), driver_path](const Program& program, RunOptions options) {
    cuda::driver_path() = driver_path;
    try {
      options.gpu = load_cuda_driver().release();
    } catch (const NoGpu& error) {
      throw InputError(error.what());
    }
    return inner(program, options);
  };
}

/// By its path, because its name will be the stand-in's.
std::string real_driver() {
  std::string folders = ":" + environment_variable("LD_LIBRARY_PATH") + ":";
  const std::string ours = ":" + support_folder().string();
  if (const std::size_t at = folders.find(ours + ":"); at != std::string::npos)
    folders.erase(at, ours.size());
  // An empty entry would stand for the working folder.
  folders = folders.size() > 2 ? folders.substr(1, folders.size() - 2) : "";
  const std::string listing = loader_listing(
      support_file(kRuntimeAuditor), {"LD_PRELOAD=libcuda.so.1", "LD_LIBRARY_PATH=" + folders});
  if (const auto path = listed_library(listing, "libcuda.so.1")) return *path;
  throw NoGpu("no NVIDIA driver: libcuda.so.1 was not found");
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

}  // namespace

OpenSubject open_subject(const SubjectArguments& arguments, Company company) {
  const std::string& name = arguments.name;
  SubjectLibrary library{.path = name, .names = arguments.functions};
  std::erase_if(library.names, [](const auto& entry) { return entry.second.empty(); });
  if (!library.names.empty() && (name == "reference" || is_peer(name))) {
    throw InputError(fmt::format("--{} names a function of a shared library, and {} is none",
                                 library.names.begin()->first, quote(name)));
  }
  const double max_waste = read_at("--max-waste", [&] {
    return arguments.max_waste ? parse_max_waste(*arguments.max_waste) : 0;
  });
  if (name == "reference")
    return {name,     in_process(reference_subject()), true, arguments.limits, arguments.claims,
            max_waste};

  Peer peer{name};
  if (std::error_code error; is_peer(name)) {
    peer = prepare_peer(name);
    library.load_once = company == Company::alone && !peer.python;
  } else if (std::filesystem::is_regular_file(name, error)) {
    if (name.ends_with(".py")) throw InputError("a module is named as python:" + printable(name));
    peer.library = std::filesystem::absolute(name);
    peer.settings = sanitizer_settings(peer.library);
  } else {
    throw InputError("unknown subject " + quote(name) + "; use " + kSubjectChoices);
  }
  library.path = peer.library;
  library.is_python = peer.python.has_value();
  // The adapters that we compile have no static runtime to redirect.
  if (library.is_python || !is_peer(name))
    std::ranges::copy(loader_settings(kRuntimeAuditor), std::back_inserter(peer.settings));
  // Some packages look for the file themselves.
  if (library.is_python) peer.settings.push_back({"LD_LIBRARY_PATH", support_folder()});
  const bool needs_restart = add_to_environment(peer.settings);
  if (peer.python) enter_python(*peer.python);
  if (needs_restart) restart();
  if (!peer.note.empty()) fmt::print(stderr, "note: {}\n", peer.note);
  if (peer.python && company == Company::alone) import_ahead(library.path);
  std::function<Executor(Executor)> around;
  if (arguments.on_gpu)
    around = [path = real_driver()](Executor run) { return on_gpu(std::move(run), path); };
  return {peer.title,
          library_executor(library, around),
          false,
          arguments.limits,
          arguments.claims,
          max_waste,
          name == "torch" || name.starts_with("torch:"),
          peer.faults};
}

void apply_overrides(const InputArguments& arguments, const OpenSubject& subject,
                     Program& program) {
  if (arguments.capacity) program.capacity_bytes = capacity_argument(*arguments.capacity);
  program.limits =
      read_at("--limits", [&] { return parse_limits(subject.limits, program.limits); });
  program.claims =
      read_at("--claims", [&] { return parse_claims(subject.claims, program.claims); });
  if (subject.max_waste != 0) program.claims.max_waste = subject.max_waste;
  if (subject.is_reference) {
    program.config = layered_config(program.config, arguments.config.value_or(""));
    return;
  }
  if (arguments.config) program.config = storable_config(*arguments.config);
  // If the subject dies, its own limits must still be known.
  Program empty{program.capacity_bytes, program.driver, program.config};
  empty.limits = program.limits;
  const RunResult set_up = subject.execute(empty, {.close = false});
  require_modelled(set_up);
  if (!set_up.stopped) program.limits = set_up.limits;
  program.claims.threads |= set_up.claims.threads;
}

ReadProgress shown_on(ProgressLine& line) {
  return [&line](Bytes done_bytes, Bytes total_bytes) {
    if (!line.is_due()) return;
    line.show("reading: " + rounded_size_text(done_bytes) +
              (total_bytes == 0 ? "" : " of " + rounded_size_text(total_bytes)));
  };
}

Loaded read_file(const InputArguments& arguments, SettingsOf settings) {
  ProgressLine progress;
  return load_file(arguments.path, arguments.device, settings, shown_on(progress));
}

Loaded load_input(const InputArguments& arguments, const OpenSubject& subject) {
  Loaded loaded =
      read_file(arguments, subject.is_reference ? SettingsOf::reference : SettingsOf::any_subject);
  if (subject.is_torch && loaded.trace)
    loaded.program =
        to_torch_program(*loaded.trace, arguments.config, has_descending_addresses(*loaded.trace));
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
