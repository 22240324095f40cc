// For LD_AUDIT. It sees each object as that is loaded, before any of its code has run, and leads
// the calls on a CUDA runtime that is linked into it to the stand-in.
//
// It must not define la_symbind64, with which glibc 2.36 gives up the heap that MemoryImage needs.
#include <array>
#include <cstdint>
#include <string_view>

#include "shim/loader/elf_file.h"

namespace vmmref::shim {
namespace {

// What has been loaded so far. The loader holds its lock while it calls us.
const link_map* executable = nullptr;
const link_map* runtime_12 = nullptr;
const link_map* runtime_13 = nullptr;

/// x86-64's `jmp *0(%rip)`, and then the address.
struct [[gnu::packed]] Jump {
  std::array<unsigned char, 6> code{0xff, 0x25};
  std::uintptr_t target = 0;
};

void write_jump(std::uintptr_t from, std::uintptr_t to) {
  const Jump jump{.target = to};
  const std::size_t slack = from % static_cast<std::size_t>(getpagesize());
  auto* place = reinterpret_cast<char*>(from);  // NOLINT(performance-no-int-to-ptr)
  if (mprotect(place - slack, slack + sizeof jump, PROT_READ | PROT_WRITE) != 0) return;
  std::memcpy(place, &jump, sizeof jump);
  mprotect(place - slack, slack + sizeof jump, PROT_READ | PROT_EXEC);
}

/// A short function has room for a jump only if padding follows it.
bool has_room(const ElfFile& file, unsigned table, const ElfW(Sym) & function) {
  if (function.st_size >= sizeof(Jump)) return true;
  bool is_crowded = false;
  file.each_function(table, [&](const char* /*name*/, const ElfW(Sym) & other) {
    is_crowded |= other.st_value - function.st_value - 1 < sizeof(Jump) - 1;
  });
  return !is_crowded;
}

/// If the object holds NVIDIA's runtime, its public functions become jumps to the stand-in's. One
/// that is missed ends up in the stand-in's cuGetExportTable, which reports it.
void redirect_runtime(const link_map& object) {
#ifndef __x86_64__
  return;
#endif
  const ElfFile file(&object == executable ? "/proc/self/exe" : object.l_name);
  for (const unsigned table : {SHT_SYMTAB, SHT_DYNSYM}) {
    // A program may define a cudaMalloc of its own, but not this.
    if (file.find(table, "cudaGetExportTable") == 0) continue;
    // CUDA 12 brought the first, and 13 dropped the second. For 11 the nearest is 12.
    const bool is_13 = file.find(table, "cudaInitDevice") != 0 &&
                       file.find(table, "cudaGetDeviceProperties_v2") == 0;
    const link_map& runtime = *(is_13 ? runtime_13 : runtime_12);
    const ElfFile stand_in(runtime.l_name);
    file.each_function(table, [&](std::string_view name, const ElfW(Sym) & function) {
      if (!name.starts_with("cuda") && !name.starts_with("__cuda")) return;
      const ElfW(Addr) offset = stand_in.find(SHT_DYNSYM, name.data());
      if (offset != 0 && has_room(file, table, function))
        write_jump(object.l_addr + function.st_value, runtime.l_addr + offset);
    });
    return;
  }
}

void see(const link_map& object) {
  const std::string_view name = basename(object.l_name);
  if (executable == nullptr) executable = &object;
  if (runtime_12 != nullptr && runtime_13 != nullptr) return redirect_runtime(object);
  if (!name.starts_with("libcudart.so.") ||
      ElfFile(object.l_name).find(SHT_DYNSYM, "vmmref_shim_runtime") == 0)
    return;
  (name.ends_with("13") ? runtime_13 : runtime_12) = &object;
  if (runtime_12 != nullptr && runtime_13 != nullptr) redirect_runtime(*executable);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" unsigned la_version(unsigned /*version*/) { return 1; }

extern "C" unsigned la_objopen(link_map* object, Lmid_t space, std::uintptr_t* /*cookie*/) {
  if (space == LM_ID_BASE) see(*object);
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
}  // namespace vmmref::shim
