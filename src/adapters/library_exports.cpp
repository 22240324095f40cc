#include "adapters/library_exports.h"

#include <dlfcn.h>

#include <algorithm>

#include "adapters/support_folder.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::string_view kFunctionPrefix = "vmmref_subject_";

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
  open_library(folder / "libnvidia-ml.so.1", RTLD_LOCAL);
  StandIns stand_ins;
  bind_export(stand_ins.attach, driver, "vmmref_shim_attach");
  bind_export(stand_ins.enter, driver, "vmmref_shim_enter");
  return stand_ins;
}

LibraryFunctions::LibraryFunctions(const SubjectLibrary& library) {
  if (library.is_python) {
    module_ = &import_module(library.path);
    for (const char* name : {"alloc", "free"}) {
      if (find(name) != nullptr) continue;
      throw InputError(printable(library.path.string()) + " has no function named " + name);
    }
    return;
  }
  handle_ = open_library(library.path, RTLD_LOCAL);
  std::map<std::string, std::string> needed = library.names;
  for (const char* role : {"alloc", "free"})
    needed.emplace(role, std::string(kFunctionPrefix) + role);
  for (const auto& [role, symbol] : needed) {
    void* function = dlsym(handle_, symbol.c_str());
    if (function == nullptr) {
      throw InputError(fmt::format(
          R"({} exports no function named {}; declare it extern "C", or name another with --{})",
          printable(library.path.string()), quote(symbol), role));
    }
    std::string name = role;
    std::replace(name.begin(), name.end(), '-', '_');
    known_.emplace_back(std::move(name), function);
  }
}

void* LibraryFunctions::find(std::string_view name) {
  if (module_ != nullptr) {
    const auto found = module_->find(name);
    return found != module_->end() ? found->second.function : nullptr;
  }
  for (const auto& [known_name, function] : known_) {
    if (known_name == name) return function;
  }
  const std::string symbol = std::string(kFunctionPrefix).append(name);
  return known_.emplace_back(name, dlsym(handle_, symbol.c_str())).second;
}

std::span<const PythonFrame> LibraryFunctions::definition(std::string_view name) const {
  if (module_ == nullptr || !module_->contains(name)) return {};
  return {&module_->find(name)->second.definition, 1};
}

}  // namespace vmmref
