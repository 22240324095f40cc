// Any file that vmmref reads, as a program.
#pragma once

#include <optional>
#include <string>

#include "trace/message/oom_message.h"
#include "trace/progress.h"
#include "trace/trace.h"

namespace vmmref {

struct Loaded {
  /// "program", "PyTorch snapshot" (a pickle, JSON or a plot's page), "PyTorch profile", "RMM log",
  /// "Paddle table" or "log".
  std::string format;
  Program program;
  /// Unset for a program or a log.
  std::optional<Trace> trace{};
  /// The file's other devices that have an OOM, unless one device was asked for.
  std::vector<Trace> other_traces{};
  /// Has a message only for a log.
  MessageLog log{};
};

/// Tells the format by content. `device` picks among a trace's devices. Throws InputError.
Loaded load_bytes(std::string bytes, std::optional<int> device = std::nullopt,
                  SettingsOf settings = SettingsOf::reference, const ReadProgress& progress = {});
/// The same for a file or "-", gzipped or not. The error names the file.
Loaded load_file(const std::string& path, std::optional<int> device = std::nullopt,
                 SettingsOf settings = SettingsOf::reference, const ReadProgress& progress = {});

struct NoOomMessage : InputError {
  using InputError::InputError;
};

/// As load_file, but text in no other format is searched for OOM messages, and is refused only if
/// it has none, with NoOomMessage. A trace gets no program.
Loaded load_file_or_log(const std::string& path, std::optional<int> device,
                        const ReadProgress& progress = {});

}  // namespace vmmref
