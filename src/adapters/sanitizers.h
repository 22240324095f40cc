// Subjects that are built with AddressSanitizer or UndefinedBehaviorSanitizer.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace vmmref {

/// Text that must be part of an environment variable, a list with colons, when the process starts.
struct StartSetting {
  std::string variable;
  std::string text;
};

/// What the sanitizers of this library and of its dependencies need: their runtimes preloaded, and
/// their options. Runs none of its code. Throws InputError if a runtime is missing or cannot be
/// used.
std::vector<StartSetting> sanitizer_settings(const std::filesystem::path& library);

}  // namespace vmmref
