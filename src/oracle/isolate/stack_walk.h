// Takes the stack of somebody else's code, in C, C++ or Python. The stand-ins compile it too.
#pragma once

#include <climits>
#include <span>
#include <string>

#include "oracle/run/sighting.h"

namespace vmmref {

/// What CodeAddress::module counts, up to the first empty one. It starts as zeros.
using ModuleTable = std::array<std::array<char, PATH_MAX>, 255>;

struct PythonFrame {
  std::string function;
  std::string file;
  int line = 0;
};

struct StackWalk {
  /// If the executable is ours, it gives only the frame that a signal interrupted, and that only if
  /// no library gives any.
  bool executable_is_ours = true;
  /// Without this, the walk is safe in a signal handler.
  bool with_python = true;
  /// Whether it is known that no other thread has Python's lock, or will take it meanwhile.
  bool is_python_free = false;
};

/// Without the frames of the C and C++ runtimes, the sanitizers, Python's interpreter and CUDA.
RawStack take_stack(ModuleTable& modules, StackWalk how = {});
/// The start of this function, or nothing if no file holds it.
RawStack stack_at(ModuleTable& modules, const void* function);
RawStack stack_of(ModuleTable& modules, std::span<const PythonFrame> frames);

}  // namespace vmmref
