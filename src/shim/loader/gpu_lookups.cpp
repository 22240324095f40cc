// For LD_AUDIT, under `run --driver cuda`: whoever asks dlsym for a function of the driver's gets
// our wrapper, if there is one. NVIDIA's runtime finds the driver in that way.
#include <cstdint>
#include <string_view>

#include "shim/loader/elf_file.h"

namespace {

const link_map* wrappers = nullptr;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

unsigned la_version(unsigned /*version*/) { return 1; }

unsigned la_objopen(link_map* object, Lmid_t /*space*/, std::uintptr_t* /*cookie*/) {
  const std::string_view name = basename(object->l_name);
  if (name == "libvmmref_gpu.so") wrappers = object;
  return wrappers != nullptr && name.starts_with("libcuda.so") ? LA_FLG_BINDTO : 0;
}

std::uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned /*index*/, std::uintptr_t* asker,
                            std::uintptr_t* /*owner*/, unsigned* /*flags*/, const char* name) {
  // An object's cookie starts as its link_map.
  if (wrappers == nullptr || *asker == reinterpret_cast<std::uintptr_t>(wrappers))
    return symbol->st_value;
  const ElfW(Addr) offset = vmmref::shim::ElfFile(wrappers->l_name).find(SHT_DYNSYM, name);
  return offset != 0 ? wrappers->l_addr + offset : symbol->st_value;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
