// Subjects that are built with AddressSanitizer, ThreadSanitizer or UndefinedBehaviorSanitizer.
#pragma once

#include <filesystem>

#include "adapters/subprocess.h"

namespace vmmref {

/// What the sanitizers of this library and of its dependencies need: their runtimes preloaded, and
/// their options. Runs none of its code. Throws InputError if a runtime is missing or cannot be
/// used.
std::vector<StartSetting> sanitizer_settings(const std::filesystem::path& library);
/// What another program needs to load code that was built as ours was.
std::vector<StartSetting> own_sanitizer_settings();

}  // namespace vmmref
