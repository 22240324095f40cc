#pragma once

#include <filesystem>

#include "adapters/subprocess.h"

namespace vmmref {

/// Holds the stand-ins and the adapters' sources: lib/vmmref beside the running program, as in a
/// build tree, or beside its folder, as in an installation. Throws InputError if neither is there.
std::filesystem::path support_folder();

/// A file there, for the dynamic loader. Throws InputError if that could not use it: the loader
/// would only warn, and the program might then reach a real GPU.
std::filesystem::path support_file(const char* name);

/// It makes a static CUDA runtime reach us.
inline constexpr const char* kRuntimeAuditor = "libvmmref_static_runtime.so";
/// What puts this library of ours in LD_AUDIT, and lets sanitizers run beside it.
std::vector<StartSetting> loader_settings(const char* auditor);

}  // namespace vmmref
