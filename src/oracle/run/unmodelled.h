// What the stand-ins for CUDA report as their limit.
#pragma once

#include <string>

namespace vmmref {

/// How that starts for a copy of NVIDIA's runtime which could not be redirected. Nothing of what
/// the subject asks of that copy can be seen, so there is no pass.
inline constexpr const char* kForeignRuntime =
    "cuGetExportTable, called by NVIDIA's own runtime in ";

/// For the user.
inline std::string unmodelled_text(const std::string& what) {
  return "vmmref's stand-ins for CUDA do not model " + what +
         ". That is a limit of vmmref, and no fault of the subject";
}

}  // namespace vmmref
