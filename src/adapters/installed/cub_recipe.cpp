#include <fmt/format.h>

#include "adapters/installed/recipe.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;

Recipe cub_recipe(const std::optional<fs::path>& prefix) {
  constexpr const char* kGetCub =
      "name a CUDA Toolkit, or what `pip install nvidia-cuda-cccl` leaves, with cub:PREFIX";
  Paths roots = prefix ? package_roots(*prefix, "nvidia/cu13") : Paths{};
  if (const auto wheel = prefix ? std::nullopt : python_package("nvidia.cu13"))
    roots.push_back(*wheel);
  // That is where a package would be, beside NVIDIA's wheels.
  const auto headers_near = [](const fs::path& root) {
    return cuda_includes(root.filename() == "cu13" ? root.parent_path() : root, 13);
  };
  Paths folders;
  for (const fs::path& root : roots) folders.push_back(root / "include");
  if (!prefix) folders.push_back(headers_near("/").front());
  for (const fs::path& folder : folders) {
    const fs::path cccl = is_present(folder / "cccl/cub") ? folder / "cccl" : folder;
    const auto number = number_after(file_bytes(cccl / "cub/version.cuh"), "#define CUB_VERSION");
    if (!number) continue;
    const Release release{*number / 100000, *number / 100 % 1000};
    const std::string title = fmt::format("CUB {}.{}.{}", release[0], release[1], *number % 100);
    const std::string note = doubt_about(title, release, {2, 8}, {3, 5});
    Paths includes = headers_near(folder.parent_path());
    includes.insert(includes.begin(), cccl);
    return {title, "cub", includes, {}, {}, note};
  }
  throw InputError(prefix
                       ? fmt::format("there is no CUB in {}: {}", quote(prefix->string()), kGetCub)
                       : fmt::format("CUB was not found: {}", kGetCub));
}

}  // namespace vmmref
