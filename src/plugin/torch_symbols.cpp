#include "plugin/torch_symbols.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

namespace vmmref::plugin {

void* torch_symbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* symbol = dlsym(handle, name);
  dlclose(handle);
  return symbol;
}

void* replace_method(const char* name, void* ours) {
  const std::string type = "N5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator";
  void* table = torch_symbol("libtorch_cuda.so", ("_ZTV" + type + "E").c_str());
  void* old = torch_symbol("libtorch_cuda.so", ("_Z" + type + name).c_str());
  Dl_info info{};
  void* entry = nullptr;
  if (table == nullptr || old == nullptr || dladdr1(table, &info, &entry, RTLD_DL_SYMENT) == 0)
    return nullptr;
  const std::span slots(static_cast<void**>(table),
                        static_cast<ElfW(Sym)*>(entry)->st_size / sizeof(void*));
  const auto slot = std::ranges::find(slots, old);
  if (slot == slots.end()) return nullptr;
  // The page stays writable, since other data may share it.
  auto* at = reinterpret_cast<char*>(&*slot);
  char* page = at - reinterpret_cast<std::uintptr_t>(at) % getpagesize();
  return mprotect(page, 1, PROT_READ | PROT_WRITE) == 0 ? std::exchange(*slot, ours) : nullptr;
}

}  // namespace vmmref::plugin
