// Finding things in the folders that pip, conda and NVIDIA's installers leave.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// False too where the path cannot be looked at.
bool is_present(const std::filesystem::path& path);

/// Empty if the file cannot be read.
std::string file_bytes(const std::filesystem::path& path);

/// The number that follows the first `marker` in the text, after any spaces.
std::optional<int> number_after(std::string_view text, std::string_view marker);

}  // namespace vmmref
