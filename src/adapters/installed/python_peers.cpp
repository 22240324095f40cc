// Which Python runs a subject, and the ready-made subjects that are written in it.
#include <fmt/format.h>

#include <algorithm>

#include "adapters/installed/peers.h"
#include "adapters/installed/recipe.h"
#include "adapters/python_module.h"
#include "adapters/sanitizers.h"
#include "adapters/support_folder.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

struct PythonPeer {
  /// The subject's, and the package's.
  std::string_view name;
  const char* title;
  /// How its folder of metadata and our module in python/ start.
  const char* stem;
  const char* requirement;
  Release oldest, newest;
};

constexpr std::array<PythonPeer, 3> kPythonPeers{{
    {"vllm", "vLLM", "vllm", "--no-deps vllm", {0, 8}, {0, 36}},
    {"cupy", "CuPy", "cupy", "cupy-cuda13x", {13, 6}, {14, 2}},
    {"cuda.core", "cuda.core", "cuda_core", "'cuda-core[cu13]'", {0, 5}, {1, 3}},
}};

fs::path default_python() {
  // A launcher such as pyenv's has changed PATH since.
  if (is_in_python()) return environment_variable(kPythonVariable);
  for (const char* name : {"python3", "python"}) {
    if (const auto python = find_program(name)) return *python;
  }
  throw InputError("the subject needs Python, and there is no python3 in PATH");
}

/// The folder of packages that has the peer.
fs::path site_of(const PythonPeer& peer, const std::optional<fs::path>& prefix) {
  std::string folder(peer.name);
  std::ranges::replace(folder, '.', '/');
  Paths roots = prefix ? package_roots(*prefix, folder) : Paths{};
  if (const auto found = prefix ? std::nullopt : python_package(std::string(peer.name)))
    roots.push_back(*found);
  for (const fs::path& root : roots) {
    const std::string path = root;
    if (path.ends_with("/" + folder) && is_present(root / "__init__.py"))
      return path.substr(0, path.size() - folder.size());
  }
  throw InputError(fmt::format(
      "{} has no {}: name an installation with {}:PREFIX, or get one with `pip install {}`",
      prefix ? quote(prefix->string()) : "the Python in PATH", peer.title, peer.name,
      peer.requirement));
}

/// From a name such as cupy_cuda13x-14.2.0.dist-info.
void read_release(const fs::path& site, const PythonPeer& peer, Peer& subject) {
  for (const fs::path& folder : subfolders(site, peer.stem)) {
    const std::string name = folder.stem();
    const std::string package = name.substr(0, name.find('-'));
    const bool is_it =
        package == peer.stem || package.starts_with(peer.stem + std::string("_cuda"));
    const std::optional<int> major = number_after(name, "-");
    if (!is_it || folder.extension() != ".dist-info" || !major) continue;
    subject.title = fmt::format("{} {}", peer.title, printable(name.substr(package.size() + 1)));
    subject.note = doubt_about(subject.title, {*major, number_after(name, ".").value_or(0)},
                               peer.oldest, peer.newest);
    return;
  }
  subject.title = peer.title;
  subject.note = fmt::format("this {} does not say which release it is", peer.title);
}

/// vLLM's extension names these libraries and calls none of them. They take a gigabyte, which each
/// program would have to fork, so each name is made to lead to a library that is loaded anyway.
fs::path folder_of_decoys() {
  const fs::path target = support_file("libcuda.so.1");
  fs::path folder = cache_folder() / fmt::format("vllm-{:016x}", fs::hash_value(target));
  std::error_code error;
  fs::create_directories(folder, error);
  for (const char* name : {"libtorch.so", "libtorch_cpu.so", "libtorch_cuda.so", "libc10.so",
                           "libc10_cuda.so", "libnvrtc.so.12", "libnvrtc.so.13"}) {
    fs::create_symlink(target, folder / name, error);
    if (is_present(folder / name)) continue;
    throw InputError(fmt::format("cannot write to {}: {}; name another folder in VMMREF_CACHE",
                                 printable(folder.string()), error.message()));
  }
  return folder;
}

}  // namespace

bool is_python_peer(std::string_view name) {
  return std::ranges::count(kPythonPeers, name, &PythonPeer::name) != 0;
}

Peer python_subject(std::string_view name, const std::optional<fs::path>& place) {
  Peer subject{.settings = own_sanitizer_settings()};
  if (name == "python") {
    if (std::error_code error; !place || !fs::is_regular_file(*place, error))
      throw InputError("python:FILE: there is no file " + quote(place.value_or("").string()));
    subject.title = "python:" + place->string();
    subject.library = fs::absolute(*place);
    subject.python = default_python();
  } else {
    const PythonPeer& peer = *std::ranges::find(kPythonPeers, name, &PythonPeer::name);
    const fs::path site = site_of(peer, place);
    read_release(site, peer, subject);
    subject.library = support_folder() / fmt::format("adapters/{}_subject.py", peer.stem);
    const fs::path own = (site / "../../../bin/python3").lexically_normal();
    const bool has_own =
        place && site.parent_path().filename() == "site-packages" && is_present(own);
    subject.python = has_own ? own : default_python();
    if (place && !has_own) subject.settings.push_back({"PYTHONPATH", site});
    if (name == "vllm") subject.settings.push_back({"LD_LIBRARY_PATH", folder_of_decoys()});
  }
  for (const fs::path& each :
       newer_runtime(fs::canonical(*subject.python).parent_path() / "../lib"))
    subject.settings.push_back({"LD_PRELOAD", each});
  return subject;
}

}  // namespace vmmref
