#include "adapters/python_module.h"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <utility>

#include "oracle/isolate/tracer.h"
#include "program/text_file.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// python_host.py's.
struct PythonHost {
  void (*load)(const char* file, int is_whole) = nullptr;
  int (*threads)() = nullptr;
} python_host;

// What it has told us since we called it.
thread_local std::vector<PythonFrame> frames_told;
PythonFunctions functions_told;
thread_local std::optional<std::pair<std::string, bool>> exception_told;

}  // namespace

extern "C" {

void vmmref_python_attach(void (*load)(const char*, int), int (*threads)()) {
  python_host = {load, threads};
}

/// Comes before either of the next two, innermost first.
void vmmref_python_frame(const char* function, const char* file, int line) {
  frames_told.push_back({function, file, line});
}

void vmmref_python_export(const char* name, void* function) {
  functions_told[name] = {function, std::exchange(frames_told, {}).at(0)};
}

void vmmref_python_raise(const char* what, int is_slip) {
  constexpr std::size_t kMostFrames = 8;
  const std::vector<PythonFrame> traceback = std::exchange(frames_told, {});
  if (exception_told) return;
  tracer::see_raised(traceback);
  std::string text = what;
  for (std::size_t i = 0; i < std::min(traceback.size(), kMostFrames); ++i) {
    const auto& [function, file, line] = traceback[i];
    text += fmt::format("{} {} at {}:{}", i == 0 ? "; raised in" : ", called by", function,
                        std::filesystem::path(file).filename().string(), line);
  }
  exception_told = {text, is_slip != 0};
}

}  // extern "C"

bool is_in_python() { return python_host.load != nullptr; }

const PythonFunctions& import_module(const std::filesystem::path& file) {
  static std::map<std::filesystem::path, PythonFunctions> modules;
  if (modules.contains(file)) return modules[file];
  python_host.load(file.c_str(), 1);
  if (!exception_told) return modules[file] = std::exchange(functions_told, {});
  const std::string traceback = std::exchange(exception_told, {})->first;
  std::string text = "cannot import " + printable(file.string()) + ":";
  for (std::string_view rest = traceback; !rest.empty();)
    text += "\n  " + printable(take_line(rest));
  throw InputError(text);
}

void import_dependencies(const std::filesystem::path& file) {
  python_host.load(file.c_str(), 0);
  // The whole module will meet it again.
  exception_told.reset();
}

void guard_import(const std::filesystem::path& file, const std::function<void()>& load) {
  static constexpr std::array kCrashes{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  static auto& complaint = *new std::string;
  static constexpr auto kGiveUp = [](int /*signal*/) {
    if (complaint.empty()) return;
    std::ignore = write(STDERR_FILENO, complaint.data(), complaint.size());
    _exit(2);
  };
  struct Guard {
    std::array<void (*)(int), kCrashes.size()> handlers{};
    ~Guard() {
      complaint.clear();
      for (std::size_t i = 0; i < kCrashes.size(); ++i) std::signal(kCrashes.at(i), handlers.at(i));
    }
  } guard;
  complaint =
      "vmmref: cannot import " + printable(file.string()) + ": it crashed or ended the process\n";
  std::atexit([] { kGiveUp(0); });
  for (std::size_t i = 0; i < kCrashes.size(); ++i)
    guard.handlers.at(i) = std::signal(kCrashes.at(i), kGiveUp);
  load();
}

bool python_has_threads() { return python_host.threads() > 1; }

void rethrow_from_python() {
  if (!exception_told) return;
  const auto [text, is_slip] = *std::exchange(exception_told, {});
  throw PythonException(text, is_slip);
}

}  // namespace vmmref
