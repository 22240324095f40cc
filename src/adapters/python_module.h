// A subject written in Python. The user's own interpreter runs python/python_host.py, which loads
// this command as a library, so that no libpython is needed and any release will do.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

#include "oracle/isolate/stack_walk.h"

namespace vmmref {

struct PythonFunction {
  /// With the signature that subject.h gives it.
  void* function = nullptr;
  PythonFrame definition;
};
using PythonFunctions = std::map<std::string, PythonFunction, std::less<>>;

/// Names the interpreter as it was started, for as long as this process is that.
inline constexpr const char* kPythonVariable = "VMMREF_RUNNING_PYTHON";

/// Whether this process is Python, as all that follows needs.
bool is_in_python();

/// Imports it unless this process has. Throws InputError, with the traceback.
const PythonFunctions& import_module(const std::filesystem::path& file);
/// Only the import statements with which it starts.
void import_dependencies(const std::filesystem::path& file);
/// If `load` crashes or exits, this process says so and exits with 2.
void guard_import(const std::filesystem::path& file, const std::function<void()>& load);
/// A fork would lose them.
bool python_has_threads();

/// Its text has the traceback.
struct PythonException : std::runtime_error {
  PythonException(const std::string& text, bool slip) : runtime_error(text), is_slip(slip) {}
  /// Whether it is one that nobody raises to refuse a request, such as KeyError.
  bool is_slip;
};
/// Throws the first exception that has left the module since the last time.
void rethrow_from_python();

}  // namespace vmmref
