// A shared library with the functions of include/vmmref/subject.h, run on the stand-ins for CUDA.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "oracle/judge/execute.h"

namespace vmmref {

/// The functions that may go by other names: each is vmmref_subject_ and this, with _ for -.
inline constexpr std::array<std::string_view, 9> kSubjectRoles{
    "alloc", "free", "init", "trim", "stats", "record-stream", "address", "free-space", "was-oom"};

struct SubjectLibrary {
  /// Empty for a subject that is part of this executable.
  std::filesystem::path path{};
  /// By role, a name to use in place of the usual one.
  std::map<std::string, std::string> names{};
  /// Load it once, in this process, which saves time on each run. Only for a library that does
  /// nothing as it is loaded, and only one such in a process.
  bool load_once = false;
  /// Whether the path is that of a Python module. This process must then be Python.
  bool is_python = false;
};

/// Runs each program in a child process, on a fresh mock and the library as it was when loaded.
/// Throws InputError, now or in a run, if the library cannot be loaded or refuses its settings.
/// If not null, `around` gets what runs in the child, and gives what is to run there in its place.
Executor library_executor(const SubjectLibrary& library,
                          const std::function<Executor(Executor)>& around = {});

}  // namespace vmmref
