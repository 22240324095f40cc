#include "adapters/support_folder.h"

#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {

std::filesystem::path support_folder() {
  std::error_code error;
  const std::filesystem::path home =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  for (const std::filesystem::path& root : {home, home.parent_path()}) {
    if (std::filesystem::is_directory(root / "lib/vmmref", error)) return root / "lib/vmmref";
  }
  throw InputError("the stand-ins for CUDA are missing: there is no lib/vmmref in or beside " +
                   printable(home.string()));
}

}  // namespace vmmref
