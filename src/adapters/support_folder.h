#pragma once

#include <filesystem>

namespace vmmref {

/// Holds the stand-ins and the adapters' sources: lib/vmmref beside the running program, as in a
/// build tree, or beside its folder, as in an installation. Throws InputError if neither is there.
std::filesystem::path support_folder();

}  // namespace vmmref
