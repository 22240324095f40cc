// Sends the calls that loaded code makes to the C library to our hooks, by rewriting its tables of
// imports. Unlike a preloaded library, that works in any process, and costs nothing until it is
// done.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace vmmref::threads {

struct Hook {
  std::string_view name;
  void* replacement;
  /// Gets what the name stands for otherwise.
  void** real;
};

/// Those of hooks.cpp.
std::span<const Hook> hooks();

/// It lasts for the rest of the process, and is quick unless a library has been loaded since.
void rebind();

/// Whether the code is that of the C runtime or the loader, which are not rebound.
bool is_in_c_library(std::uintptr_t instruction);
bool is_in_python(const void* instruction);

}  // namespace vmmref::threads
