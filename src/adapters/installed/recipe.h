// How an adapter in plugins/ is compiled against one installation of a peer.
#pragma once

#include "adapters/installation.h"

namespace vmmref {

struct Recipe {
  /// Such as "PyTorch 2.11.0+cu130".
  std::string title;
  /// The source's name in plugins/, without ".cpp".
  std::string adapter;
  Paths includes;
  std::vector<std::string> flags;
  /// The peer's shared libraries, its main one first.
  Paths libraries;
  std::string note{};
};

/// Each finds the peer under the prefix, or else through Python, and throws InputError unless it
/// can be checked.
Recipe torch_recipe(const std::optional<std::filesystem::path>& prefix);
Recipe rmm_recipe(const std::optional<std::filesystem::path>& prefix);
Recipe cub_recipe(const std::optional<std::filesystem::path>& prefix);

/// Where adapters are kept. It may not exist yet.
std::filesystem::path cache_folder();

/// The subject library, compiled now unless the cache has it. Safe beside other runs.
std::filesystem::path build_adapter(const Recipe& recipe);

}  // namespace vmmref
