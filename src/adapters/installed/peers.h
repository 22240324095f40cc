// Subjects that go by a name: production allocators from the user's installation, and python:FILE.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "adapters/subprocess.h"

namespace vmmref {

struct Peer {
  /// Such as "PyTorch 2.11.0+cu130".
  std::string title{};
  /// A subject library, or a module for `python`.
  std::filesystem::path library{};
  /// What it needs to load, such as a newer libstdc++ in LD_PRELOAD.
  std::vector<StartSetting> settings{};
  std::optional<std::filesystem::path> python{};
  /// For the user, unless it is empty.
  std::string note{};
  /// What --faults is unless it is given.
  std::string faults = "memory";
};

/// Whether it names a ready-made subject, perhaps with ":PREFIX"; or is python:FILE; or `paddle`,
/// which is refused with the reason.
bool is_peer(std::string_view subject);

/// Finds the peer, and builds its adapter unless that is cached. Throws InputError, which says what
/// is missing. Removes PyTorch's variables from the environment.
Peer prepare_peer(const std::string& subject);

/// Whether it names a ready-made subject that is written in Python.
bool is_python_peer(std::string_view name);
/// `name` is "python", with the file; or a peer's, perhaps with a prefix. Throws InputError.
Peer python_subject(std::string_view name, const std::optional<std::filesystem::path>& place);

/// Whether Python knows of a CUDA build of PyTorch. Builds nothing.
bool has_torch();

}  // namespace vmmref
