#include "adapters/installation.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/auxv.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "adapters/subprocess.h"
#include "program/text_file.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

// The working folder is left out: it may be a source checkout, or hold an importlib.py.
constexpr const char* kFindPackage = R"(
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, os
folder = list(importlib.util.find_spec(sys.argv[1]).submodule_search_locations)[0]
sys.stdout.buffer.write(b"\0" + os.fsencode(folder) + b"\0")
)";

/// The N of libstdc++.so.6.0.N, or 0.
int libstdcxx_release(const fs::path& library) {
  std::error_code error;
  return number_after(fs::canonical(library, error).filename().string(), ".so.6.0.").value_or(0);
}

/// Each is a list, because NVIDIA's wheels for CUDA 12 spread the headers over two folders.
std::vector<Paths> header_candidates(const fs::path& root, int cuda_major) {
  const fs::path wheels = root.parent_path() / "nvidia";
  std::vector<Paths> candidates = {{wheels / fmt::format("cu{}/include", cuda_major)},
                                   {wheels / "cuda_runtime/include", wheels / "cuda_nvcc/include"}};
  // The second is the prefix, if the package is in its lib/pythonX.Y/site-packages.
  Paths toolkits = {root, (root / "../../../..").lexically_normal()};
  for (const char* name : {"CUDA_HOME", "CUDA_PATH"}) {
    const std::string folder = environment_variable(name);
    if (!folder.empty()) toolkits.push_back(fs::absolute(folder));
  }
  if (const auto nvcc = find_program("nvcc")) {
    toolkits.push_back(fs::canonical(*nvcc).parent_path().parent_path());
  }
  for (const fs::path& toolkit : subfolders("/usr/local", "cuda")) toolkits.push_back(toolkit);
  toolkits.emplace_back("/usr");
  for (const fs::path& toolkit : toolkits) {
    candidates.push_back({toolkit / "include"});
    for (const fs::path& target : subfolders(toolkit / "targets", "")) {
      candidates.push_back({target / "include"});
    }
  }
  return candidates;
}

bool has_runtime_headers(const Paths& folders) {
  const auto has = [&](const char* header) {
    return std::any_of(folders.begin(), folders.end(),
                       [&](const fs::path& folder) { return is_present(folder / header); });
  };
  return has("cuda.h") && has("cuda_runtime_api.h") && has("crt/host_defines.h");
}

}  // namespace

std::optional<fs::path> python_package(const std::string& name) {
  for (const char* interpreter : {"python3", "python"}) {
    const auto python = find_program(interpreter);
    if (!python) continue;
    const auto [succeeded, output] = run_to_end({*python, "-c", kFindPackage, name});
    // Start-up files may print as well, so the answer stands between two null bytes.
    const std::size_t start = output.find('\0');
    if (succeeded && start != std::string::npos) return fs::absolute(&output[start + 1]);
  }
  return std::nullopt;
}

Paths package_roots(const fs::path& prefix, const std::string& name) {
  std::error_code error;
  if (!fs::is_directory(prefix, error)) {
    throw InputError(fmt::format("there is no folder '{}'", printable(prefix.string())));
  }
  const fs::path base = fs::canonical(prefix);
  Paths roots = {base / name};
  for (const char* libraries : {"lib", "lib64"}) {
    for (const fs::path& python : subfolders(base / libraries, "python3")) {
      roots.push_back(python / "site-packages" / name);
      roots.push_back(python / "dist-packages" / name);
    }
  }
  roots.push_back(base);
  return roots;
}

Paths cuda_includes(const fs::path& root, int cuda_major) {
  std::vector<Paths> usable = header_candidates(root, cuda_major);
  std::erase_if(usable, [](const Paths& folders) { return !has_runtime_headers(folders); });
  if (usable.empty()) {
    throw InputError(fmt::format(
        "the adapter needs CUDA's headers, and there are none: set CUDA_HOME to a CUDA Toolkit, "
        "or install these beside the package: pip install {}",
        cuda_major == 12 ? "nvidia-cuda-runtime-cu12 nvidia-cuda-nvcc-cu12"
                         : "nvidia-cuda-runtime nvidia-cuda-crt"));
  }
  const auto match = std::find_if(usable.begin(), usable.end(), [&](const Paths& folders) {
    const auto version = number_after(file_bytes(folders[0] / "cuda.h"), "#define CUDA_VERSION");
    return version.value_or(0) / 1000 == cuda_major;
  });
  return match != usable.end() ? *match : usable.front();
}

Paths subfolders(const fs::path& folder, std::string_view start) {
  Paths found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with(start)) found.push_back(entry.path());
  }
  std::sort(found.begin(), found.end());
  return found;
}

Paths newer_runtime(const fs::path& folder) {
  Dl_info ours{};
  dladdr(dlsym(RTLD_DEFAULT, "__cxa_get_globals"), &ours);
  const int our_release = ours.dli_fname != nullptr ? libstdcxx_release(ours.dli_fname) : 0;
  if (libstdcxx_release(folder / "libstdc++.so.6") <= our_release) return {};
  Paths runtime = {folder / "libstdc++.so.6"};
  if (is_present(folder / "libgcc_s.so.1")) runtime.push_back(folder / "libgcc_s.so.1");
  return runtime;
}

std::string doubt_about(const std::string& title, Release release, Release oldest, Release newest) {
  const std::string known =
      fmt::format("releases {} to {}", fmt::join(oldest, "."), fmt::join(newest, "."));
  if (release < oldest)
    throw InputError(
        fmt::format("{} is older than the adapter knows, which is for {}", title, known));
  if (release <= newest) return "";
  return fmt::format(
      "{} is newer than the adapter knows, which is for {}. An error or a finding may be the "
      "adapter's",
      title, known);
}

std::string loader_listing(const fs::path& library, std::vector<std::string> variables) {
  Dl_info loader{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the loader's address as a number.
  if (dladdr(reinterpret_cast<void*>(getauxval(AT_BASE)), &loader) == 0) return "";
  variables.insert(variables.end(), {"LD_TRACE_LOADED_OBJECTS=1", "LD_WARN=1", "LD_BIND_NOW=1"});
  return run_to_end({loader.dli_fname, library}, variables).output;
}

std::optional<fs::path> listed_library(std::string_view listing, std::string_view start) {
  constexpr std::string_view kArrow = " => ";
  while (!listing.empty()) {
    const std::string_view line = trim_space(take_line(listing));
    const std::size_t arrow = line.find(kArrow);
    if (arrow == std::string_view::npos || !line.starts_with(start)) continue;
    const std::string_view place = line.substr(arrow + kArrow.size());
    return place == "not found" ? line.substr(0, arrow) : place.substr(0, place.rfind(" (0x"));
  }
  return std::nullopt;
}

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::optional<int> number_after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(std::min(text.find_first_not_of(' ', at + marker.size()), text.size()));
  int number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

}  // namespace vmmref
