// Loading the stand-ins, and a subject's library on them.
#pragma once

#include <utility>
#include <vector>

#include "adapters/library_subject.h"
#include "adapters/python_module.h"
#include "shim/host.h"

namespace vmmref {

struct StandIns {
  decltype(&vmmref_shim_attach) attach = nullptr;
  decltype(&vmmref_shim_enter) enter = nullptr;
};

/// From now on, whatever asks for libcuda or libcudart by name gets a stand-in, whatever its RPATH.
StandIns load_stand_ins();

/// A loaded library's functions, by their names in subject.h without the prefix, as "free_space".
class LibraryFunctions {
 public:
  /// Throws InputError unless it loads and has alloc, free and each function that was given another
  /// name. Nothing is ever unloaded.
  explicit LibraryFunctions(const SubjectLibrary& library);

  /// Null if the library has none.
  void* find(std::string_view name);
  /// Where a Python module defines it; else empty.
  std::span<const PythonFrame> definition(std::string_view name) const;

 private:
  /// One of these two.
  void* handle_ = nullptr;
  const PythonFunctions* module_ = nullptr;
  std::vector<std::pair<std::string, void*>> known_;
};

/// Runs `load` in this process, with no run's mock behind the stand-ins. False if what it did would
/// not hold in a run: it asked how large the devices are or how many, or acquired something.
bool is_loadable_ahead(const std::function<void()>& load);

/// Loads the library in that way, for runs that are to start from this process.
bool load_for_many_runs(const SubjectLibrary& library);

}  // namespace vmmref
