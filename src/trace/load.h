// Any file that vmmref reads, as a program.
#pragma once

#include <optional>
#include <string>

#include "trace/trace.h"

namespace vmmref {

struct Loaded {
  /// "program" or "PyTorch snapshot".
  std::string format;
  Program program;
  /// Unset for a program.
  std::optional<Trace> trace{};
};

/// Tells the format by content. `device` picks among a trace's devices. Throws InputError.
Loaded load_bytes(std::string bytes, std::optional<int> device = std::nullopt,
                  SettingsOf settings = SettingsOf::reference);
/// The same for a file or "-", gzipped or not. The error names the file.
Loaded load_file(const std::string& path, std::optional<int> device = std::nullopt,
                 SettingsOf settings = SettingsOf::reference);

}  // namespace vmmref
