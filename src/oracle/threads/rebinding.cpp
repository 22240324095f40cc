#include "oracle/threads/rebinding.h"

#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <system_error>

#include "oracle/threads/python_lock.h"
#include "oracle/threads/thread.h"

namespace vmmref::threads {
namespace {

struct Extent {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool holds(std::uintptr_t address) const { return address >= begin && address < end; }
};

constexpr std::array<std::string_view, 6> kRuntimes{"libc.so",  "libpthread", "ld-linux",
                                                    "libgcc_s", "libasan",    "libclang_rt.asan"};
constexpr std::array<std::string_view, 4> kOthersToLeave{"linux-vdso", "libtsan", "libubsan",
                                                         "libclang_rt"};
std::array<Extent, kRuntimes.size()> runtime_code;
Extent python_code;
/// How many libraries had been loaded at the last rebinding.
std::atomic<std::uint64_t> loads_rebound = 0;

template <class T>
T* at(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct Imports {
  const Elf64_Sym* symbols = nullptr;
  const char* names = nullptr;
  std::array<std::span<const Elf64_Rela>, 2> tables{};
};

/// The loader has made the addresses in the section absolute.
Imports imports_in(const Elf64_Dyn* entry) {
  std::array<std::uintptr_t, DT_JMPREL + 1> values{};
  for (; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag <= DT_JMPREL) values.at(entry->d_tag) = entry->d_un.d_ptr;
  }
  const auto table = [&](int start, int size) {
    return std::span(at<const Elf64_Rela>(values.at(start)), values.at(size) / sizeof(Elf64_Rela));
  };
  return {at<Elf64_Sym>(values[DT_SYMTAB]),
          at<char>(values[DT_STRTAB]),
          {table(DT_JMPREL, DT_PLTRELSZ), table(DT_RELA, DT_RELASZ)}};
}

bool is_call(const Elf64_Rela& relocation) {
  const auto type = ELF64_R_TYPE(relocation.r_info);
#ifdef __x86_64__
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
#else
  return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
#endif
}

void overwrite(std::uintptr_t slot, void* function, Extent sealed) {
  if (*at<void*>(slot) == function) return;
  const std::uintptr_t page_bytes = getpagesize();
  void* page = at<void>(slot & -page_bytes);
  const bool is_sealed = Extent{sealed.begin & -page_bytes, sealed.end & -page_bytes}.holds(slot);
  if (is_sealed && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot hook the subject's locks");
  *at<void*>(slot) = function;
  if (is_sealed) mprotect(page, page_bytes, PROT_READ);
}

int rebind_module(dl_phdr_info* module, std::size_t /*size*/, void* /*data*/) {
  Extent code;
  Extent sealed;
  const Elf64_Dyn* dynamic = nullptr;
  for (const Elf64_Phdr& header : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    const std::uintptr_t begin = module->dlpi_addr + header.p_vaddr;
    if (header.p_type == PT_DYNAMIC) dynamic = at<Elf64_Dyn>(begin);
    if (header.p_type == PT_GNU_RELRO) sealed = {begin, begin + header.p_memsz};
    if (header.p_type == PT_LOAD && (header.p_flags & PF_X) != 0)
      code = {code.end != 0 ? code.begin : begin, begin + header.p_memsz};
  }
  const std::string_view path = module->dlpi_name;
  const auto starts_name = [&](std::string_view start) {
    return path.substr(path.rfind('/') + 1).starts_with(start);
  };
  if (const auto* runtime = std::ranges::find_if(kRuntimes, starts_name);
      runtime != kRuntimes.end())
    return runtime_code.at(runtime - kRuntimes.begin()) = code, 0;
  if (dynamic == nullptr || std::ranges::any_of(kOthersToLeave, starts_name)) return 0;
  if (code.holds(reinterpret_cast<std::uintptr_t>(python::check))) python_code = code;

  const Imports imports = imports_in(dynamic);
  for (const std::span<const Elf64_Rela> table : imports.tables) {
    for (const Elf64_Rela& relocation : table) {
      if (!is_call(relocation)) continue;
      const Elf64_Sym& symbol = imports.symbols[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_shndx != SHN_UNDEF) continue;
      const auto hook =
          std::ranges::find(hooks(), std::string_view(imports.names + symbol.st_name), &Hook::name);
      if (hook != hooks().end())
        overwrite(module->dlpi_addr + relocation.r_offset, hook->replacement, sealed);
    }
  }
  return 0;
}

}  // namespace

void rebind() {
  std::uint64_t loads = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* count) {
        return *static_cast<std::uint64_t*>(count) = module->dlpi_adds, 1;
      },
      &loads);
  if (loads == loads_rebound) return;
  for (const Hook& hook : hooks()) *hook.real = dlsym(RTLD_DEFAULT, std::string(hook.name).c_str());
  watch_for_spinning();
  dl_iterate_phdr(rebind_module, nullptr);
  loads_rebound = loads;
}

bool is_in_c_library(std::uintptr_t instruction) {
  return std::ranges::any_of(runtime_code, [&](Extent code) { return code.holds(instruction); });
}

bool is_in_python(const void* instruction) {
  return python_code.holds(reinterpret_cast<std::uintptr_t>(instruction));
}

}  // namespace vmmref::threads
