// Any file that vmmref reads, as a program.
#pragma once

#include <optional>
#include <string>

#include "trace/progress.h"
#include "trace/trace.h"

namespace vmmref {

struct Loaded {
  /// "program", "PyTorch snapshot" (a pickle or JSON), "RMM log" or "Paddle table".
  std::string format;
  Program program;
  /// Unset for a program.
  std::optional<Trace> trace{};
};

/// Tells the format by content. `device` picks among a trace's devices. Throws InputError.
Loaded load_bytes(std::string bytes, std::optional<int> device = std::nullopt,
                  SettingsOf settings = SettingsOf::reference, const ReadProgress& progress = {});
/// The same for a file or "-", gzipped or not. The error names the file.
Loaded load_file(const std::string& path, std::optional<int> device = std::nullopt,
                 SettingsOf settings = SettingsOf::reference, const ReadProgress& progress = {});

}  // namespace vmmref
