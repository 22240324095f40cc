#include "adapters/library_exports.h"

#include <dlfcn.h>

#include <algorithm>

#include "adapters/support_folder.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

void* open_library(const std::filesystem::path& path, int scope) {
  if (void* library = dlopen(path.c_str(), RTLD_NOW | scope)) return library;
  const std::string why = dlerror();
  const std::size_t symbol = why.find("undefined symbol: cu");
  throw InputError(symbol != std::string::npos
                       ? unmodelled_text(printable(why.substr(why.find("cu", symbol))))
                       : "cannot load the library: " + printable(why));
}

template <class Function>
void bind_export(Function& function, void* library, const std::string& name) {
  function = reinterpret_cast<Function>(dlsym(library, name.c_str()));
}

}  // namespace

StandIns load_stand_ins() {
  const std::filesystem::path folder = support_folder();
  void* driver = open_library(folder / "libcuda.so.1", RTLD_GLOBAL);
  open_library(folder / "libcudart.so.13", RTLD_GLOBAL);
  open_library(folder / "libcudart.so.12", RTLD_LOCAL);
  StandIns stand_ins;
  bind_export(stand_ins.attach, driver, "vmmref_shim_attach");
  bind_export(stand_ins.enter, driver, "vmmref_shim_enter");
  return stand_ins;
}

Exports load_exports(const SubjectLibrary& library) {
  void* handle = open_library(library.path, RTLD_LOCAL);
  const auto find = [&](auto& function, const std::string& role, bool needed = false) {
    std::string name = "vmmref_subject_" + role;
    std::replace(name.begin(), name.end(), '-', '_');
    const auto given = library.names.find(role);
    if (given != library.names.end()) name = given->second;
    bind_export(function, handle, name);
    if (function != nullptr || (!needed && given == library.names.end())) return;
    throw InputError(fmt::format(
        R"({} exports no function named {}; declare it extern "C", or name another with --{})",
        printable(library.path.string()), quote(name), role));
  };
  Exports exports;
  find(exports.alloc, "alloc", true);
  find(exports.free, "free", true);
  find(exports.init, "init");
  find(exports.limits, "limits");
  find(exports.trim, "trim");
  find(exports.stats, "stats");
  find(exports.record_stream, "record-stream");
  find(exports.address, "address");
  find(exports.free_space, "free-space");
  find(exports.pool_alloc, "pool-alloc");
  find(exports.pool_release, "pool-release");
  return exports;
}

}  // namespace vmmref
