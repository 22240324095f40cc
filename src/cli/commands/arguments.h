// Checks of the arguments, beyond those of the parser. Each throws InputError.
#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "adapters/files.h"
#include "cli/commands/commands.h"
#include "vmmref/program.h"

namespace vmmref::cli {

Bytes size_argument(std::string_view flag, const std::string& text);
Bytes capacity_argument(const std::string& text);

inline constexpr double kMostSeconds = 1e7;
void require_seconds(double seconds);

/// These find out now that output cannot be written, and not after the time has been spent.
void require_folder(const std::filesystem::path& path, bool may_create);
using FileNames = std::vector<std::optional<std::string>>;
/// Also refuses an output that is an input, or another output.
void require_outputs(const FileNames& outputs, const FileNames& inputs);
/// The library or the module, if that is what it is.
std::optional<std::string> file_of(const SubjectArguments& subject);

}  // namespace vmmref::cli
