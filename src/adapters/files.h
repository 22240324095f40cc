// The one way in which vmmref writes a file.
#pragma once

#include <csignal>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace vmmref {

/// While one lives, a signal that would end the process waits, so that destructors can clean up.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  static bool is_one_waiting();

 private:
  sigset_t before_{};
};

/// A private folder that goes with this object. Throws InputError.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Replaces a file whole, or leaves it as it was. It keeps its mode, its owner and its links. "-",
/// a device, a pipe and a file that we were given open, such as /dev/stdout, are added to. Throws
/// InputError.
void write_file(const std::string& path, std::string_view contents);

/// Runs `change`, which reads and writes the file, while no other vmmref does so.
void with_file_locked(const std::string& path, const std::function<void()>& change);

/// Empty if it cannot be read.
std::string file_bytes(const std::filesystem::path& path);

}  // namespace vmmref
