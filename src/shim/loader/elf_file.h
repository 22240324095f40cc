// The symbols of an ELF file. It needs no C++ runtime, which the loader would have to load twice.
#pragma once

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <span>

namespace vmmref::shim {

class ElfFile {
 public:
  /// One that cannot be read has no symbols.
  explicit ElfFile(const char* path) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status {};
    if (file < 0) return;
    const std::size_t bytes = fstat(file, &status) == 0 ? status.st_size : 0;
    void* memory = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    if (memory != MAP_FAILED) bytes_ = {static_cast<char*>(memory), bytes};
    close(file);
  }
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;
  ~ElfFile() { munmap(bytes_.data(), bytes_.size()); }

  /// Calls `visit(name, symbol)` for each function that it defines, in tables of this type.
  template <class Visit>
  void each_function(unsigned table_type, const Visit& visit) const {
    const auto header = part<ElfW(Ehdr)>(0, sizeof(ElfW(Ehdr)));
    if (header.empty()) return;
    const auto sections =
        part<ElfW(Shdr)>(header[0].e_shoff, header[0].e_shnum * sizeof(ElfW(Shdr)));
    for (const ElfW(Shdr) & table : sections) {
      if (table.sh_type != table_type || table.sh_link >= sections.size()) continue;
      const auto names =
          part<char>(sections[table.sh_link].sh_offset, sections[table.sh_link].sh_size);
      if (names.empty() || names.back() != 0) continue;
      for (const ElfW(Sym) & symbol : part<ElfW(Sym)>(table.sh_offset, table.sh_size)) {
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
            symbol.st_name < names.size())
          visit(&names[symbol.st_name], symbol);
      }
    }
  }

  /// The function's offset, or 0.
  ElfW(Addr) find(unsigned table_type, const char* wanted) const {
    ElfW(Addr) offset = 0;
    each_function(table_type, [&](const char* name, const ElfW(Sym) & symbol) {
      if (std::strcmp(name, wanted) == 0) offset = symbol.st_value;
    });
    return offset;
  }

 private:
  /// Empty if it is not all in the file: the loader never looks at sections, so they may be wrong.
  template <class Item>
  std::span<const Item> part(std::size_t offset, std::size_t bytes) const {
    if (offset > bytes_.size() || bytes > bytes_.size() - offset) return {};
    return {reinterpret_cast<const Item*>(bytes_.data() + offset), bytes / sizeof(Item)};
  }

  std::span<char> bytes_;
};

}  // namespace vmmref::shim
