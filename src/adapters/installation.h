// Finding things in the folders that pip, conda and NVIDIA's installers leave.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "adapters/files.h"

namespace vmmref {

using Paths = std::vector<std::filesystem::path>;

/// The folder of a package as the Python in PATH would find it. The package is not imported, so it
/// need not have its dependencies.
std::optional<std::filesystem::path> python_package(const std::string& name);

/// The folders that may hold the package's include/ and lib/, likeliest first. `prefix` is a
/// virtual environment, a conda prefix, a folder of packages, or the package's own. Throws
/// InputError if it is no folder.
Paths package_roots(const std::filesystem::path& prefix, const std::string& name);

/// Include folders for CUDA's runtime API: of that major version if any is installed, and from
/// beside the package at `root` before anywhere else. Throws InputError if there are none.
Paths cuda_includes(const std::filesystem::path& root, int cuda_major);

/// Those whose names start so, in order.
Paths subfolders(const std::filesystem::path& folder, std::string_view start);

/// conda keeps its own C++ runtime beside its libraries. Ours is loaded already, and would be used
/// in its place even if too old. Gives what to preload from this folder, if anything.
Paths newer_runtime(const std::filesystem::path& folder);

/// Major and minor.
using Release = std::array<int, 2>;
/// A warning for a newer one, and nothing for one that is known. Throws InputError for an older
/// one.
std::string doubt_about(const std::string& title, Release release, Release oldest, Release newest);

/// What `ldd -r` prints: the library's dependencies, and the symbols that none of them defines.
std::string loader_listing(const std::filesystem::path& library,
                           std::vector<std::string> variables = {"LD_PRELOAD="});
/// The first in the listing whose name starts so: its path, or its bare name if it was not found.
std::optional<std::filesystem::path> listed_library(std::string_view listing,
                                                    std::string_view start);

/// False too where the path cannot be looked at.
bool is_present(const std::filesystem::path& path);

/// The number that follows the first `marker` in the text, after any spaces.
std::optional<int> number_after(std::string_view text, std::string_view marker);

}  // namespace vmmref
