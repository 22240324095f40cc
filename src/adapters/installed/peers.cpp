#include "adapters/installed/peers.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "adapters/installed/recipe.h"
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

}  // namespace

bool is_peer(std::string_view subject) {
  const std::string_view name = peer_name(subject);
  // A library that has one of the newer names was a subject first.
  if (name == "cub" || is_python_peer(name)) {
    std::error_code error;
    return !fs::is_regular_file(subject, error);
  }
  return name == "torch" || name == "rmm" || subject.starts_with("python:") || subject == "paddle";
}

Peer prepare_peer(const std::string& subject) {
  if (subject == "paddle") {
    throw InputError(
        "Paddle's wheel cannot be checked: it lacks its allocator's headers. Build the "
        "allocator's sources into a subject library");
  }
  const std::string_view name = peer_name(subject);
  std::optional<fs::path> prefix;
  if (name.size() < subject.size()) prefix = subject.substr(name.size() + 1);
  if (name == "python" || is_python_peer(name)) return python_subject(name, prefix);
  const Recipe recipe = (name == "torch" ? torch_recipe
                         : name == "rmm" ? rmm_recipe
                                         : cub_recipe)(prefix);
  if (name == "torch") drop_torch_variables();
  Peer peer{recipe.title, build_adapter(recipe)};
  peer.note = recipe.note;
  // It hands every error on to its caller, who may well go on.
  if (name == "cub") peer.faults = "all";
  if (recipe.libraries.empty()) return peer;
  for (const fs::path& each : newer_runtime(fs::canonical(recipe.libraries[0]).parent_path()))
    peer.settings.push_back({"LD_PRELOAD", each});
  return peer;
}

bool has_torch() {
  const auto package = python_package("torch");
  return package && is_present(*package / "lib/libc10_cuda.so");
}

}  // namespace vmmref
