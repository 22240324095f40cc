#include "adapters/peers.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "adapters/recipe.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

std::string_view peer_name(std::string_view subject) {
  return subject.substr(0, subject.find(':'));
}

/// PyTorch reads some of these while it is loaded. A saved program must mean the same in any shell.
void drop_torch_variables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("PYTORCH_") || text.starts_with("TORCH_")) {
      names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  for (const std::string& name : names) {
    if (name.ends_with("ALLOC_CONF") || name.ends_with("MEMORY_CACHING")) {
      fmt::print(stderr, "{} is ignored: PyTorch gets its settings from --config.\n",
                 printable(name));
    }
    unsetenv(name.c_str());
  }
}

/// The N of libstdc++.so.6.0.N, or 0.
int libstdcxx_release(const fs::path& library) {
  std::error_code error;
  return number_after(fs::canonical(library, error).filename().string(), ".so.6.0.").value_or(0);
}

/// conda keeps its own C++ runtime beside its libraries. Ours is loaded already, and would be used
/// in its place even if too old.
Paths newer_runtime(const fs::path& peer_library) {
  const fs::path folder = fs::canonical(peer_library).parent_path();
  Dl_info ours{};
  dladdr(dlsym(RTLD_DEFAULT, "__cxa_get_globals"), &ours);
  const int our_release = ours.dli_fname != nullptr ? libstdcxx_release(ours.dli_fname) : 0;
  if (libstdcxx_release(folder / "libstdc++.so.6") <= our_release) return {};
  Paths runtime = {folder / "libstdc++.so.6"};
  if (is_present(folder / "libgcc_s.so.1")) runtime.push_back(folder / "libgcc_s.so.1");
  return runtime;
}

}  // namespace

bool is_peer(std::string_view subject) {
  return peer_name(subject) == "torch" || peer_name(subject) == "rmm" || subject == "paddle";
}

Peer prepare_peer(const std::string& subject) {
  if (subject == "paddle") {
    throw InputError(
        "Paddle's wheel cannot be checked: its allocator calls a static libcudart, which a "
        "stand-in cannot replace. Build the allocator's sources into a subject library, with "
        "-cudart shared");
  }
  const std::string_view name = peer_name(subject);
  std::optional<fs::path> prefix;
  if (name.size() < subject.size()) prefix = subject.substr(name.size() + 1);
  const Recipe recipe = name == "torch" ? torch_recipe(prefix) : rmm_recipe(prefix);
  if (name == "torch") drop_torch_variables();
  return {recipe.title, build_adapter(recipe), newer_runtime(recipe.libraries.front())};
}

bool has_torch() {
  const auto package = python_package("torch");
  return package && is_present(*package / "lib/libc10_cuda.so");
}

}  // namespace vmmref
