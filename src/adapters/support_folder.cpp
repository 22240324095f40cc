#include "adapters/support_folder.h"

#include <dlfcn.h>

#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {

std::filesystem::path support_folder() {
  std::error_code error;
  // In Python, the command is a library in that very folder.
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&support_folder), &self) != 0 &&
      std::string_view(self.dli_fname).ends_with("/libvmmref_command.so"))
    return std::filesystem::path(self.dli_fname).parent_path();
  const std::filesystem::path home =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  for (const std::filesystem::path& root : {home, home.parent_path()}) {
    if (std::filesystem::is_directory(root / "lib/vmmref", error)) return root / "lib/vmmref";
  }
  throw InputError("the stand-ins for CUDA are missing: there is no lib/vmmref in or beside " +
                   printable(home.string()));
}

std::filesystem::path support_file(const char* name) {
  const std::string folder = support_folder();
  if (folder.find_first_of(":;$") != std::string::npos) {
    throw InputError("the dynamic loader cannot take a path with : ; or $ in it, as " +
                     printable(folder));
  }
  std::filesystem::path path = folder + "/" + name;
  if (std::error_code error; std::filesystem::exists(path, error)) return path;
  throw InputError(std::string(name) + " is missing from " + printable(folder));
}

std::vector<StartSetting> loader_settings(const char* auditor) {
  return {{"LD_AUDIT", support_file(auditor)},
          // With an auditor, all libraries get their thread-local storage from this reserve.
          {"GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=1048576"},
          {"ASAN_OPTIONS", "verify_asan_link_order=0"}};
}

}  // namespace vmmref
