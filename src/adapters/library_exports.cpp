#include "adapters/library_exports.h"

#include <dlfcn.h>

#include <algorithm>
#include <sstream>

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

}  // namespace

StandIns load_stand_ins() {
  const std::filesystem::path folder = support_folder();
  void* driver = open_library(folder / "libcuda.so.1", RTLD_GLOBAL);
  open_library(folder / "libcudart.so.13", RTLD_GLOBAL);
  open_library(folder / "libcudart.so.12", RTLD_LOCAL);
  open_library(folder / "libnvidia-ml.so.1", RTLD_LOCAL);
  return {reinterpret_cast<decltype(StandIns::attach)>(dlsym(driver, "vmmref_shim_attach")),
          reinterpret_cast<decltype(StandIns::enter)>(dlsym(driver, "vmmref_shim_enter"))};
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

bool is_loadable_ahead(const std::function<void()>& load) {
  static bool is_dependent = false;
  is_dependent = false;
  const auto depend = [](const char* /*what*/) { is_dependent = true; };
  const StandIns stand_ins = load_stand_ins();
  MockDriver mock;
  const shim::Host host{&mock, depend, depend, &is_dependent};
  stand_ins.attach(&host);
  stand_ins.enter(0);
  std::exception_ptr failure;
  try {
    load();
  } catch (const InputError&) {
    failure = std::current_exception();
  }
  stand_ins.attach(nullptr);
  if (is_dependent || mock.calls() != mock.calls(Call::open)) return false;
  if (failure) std::rethrow_exception(failure);
  return true;
}

bool load_for_many_runs(const SubjectLibrary& library) {
  if (!is_loadable_ahead([&] { (void)LibraryFunctions(library); })) return false;
  // What the C++ runtime binds and sets up on first use should not be done again in each run.
  try {
    std::ostringstream text;
    text << 0.5 << 1;
    throw std::runtime_error(text.str());
  } catch (const std::exception&) {  // That was all.
  }
  return true;
}

}  // namespace vmmref
