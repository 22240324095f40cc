// Production allocators as subject libraries, built on first use against the user's installation.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace vmmref {

struct Peer {
  /// Such as "PyTorch 2.11.0+cu130".
  std::string title;
  /// A subject library.
  std::filesystem::path library;
  /// What must be in LD_PRELOAD for it to load, such as a newer libstdc++.
  std::vector<std::filesystem::path> preload;
};

/// Whether the name is `torch`, `rmm`, or one of those with ":PREFIX"; or `paddle`, which is
/// refused with the reason.
bool is_peer(std::string_view subject);

/// Finds the peer, and builds its adapter unless that is cached. Throws InputError, which says what
/// is missing. Removes PyTorch's variables from the environment.
Peer prepare_peer(const std::string& subject);

/// Whether Python knows of a CUDA build of PyTorch. Builds nothing.
bool has_torch();

}  // namespace vmmref
