#include <fmt/format.h>

#include "adapters/installed/recipe.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kGetTorch = "`pip install --no-deps torch` is enough, with no GPU";

fs::path find_torch(const std::optional<fs::path>& prefix) {
  if (!prefix) {
    if (const auto package = python_package("torch")) return *package;
    throw InputError(fmt::format(
        "the Python in PATH has no PyTorch: name an installation with torch:PREFIX, or get one; {}",
        kGetTorch));
  }
  for (const fs::path& root : package_roots(*prefix, "torch")) {
    if (is_present(root / "lib/libc10.so")) return root;
  }
  throw InputError(fmt::format(
      "there is no PyTorch in '{}': PREFIX is a virtual environment, a conda prefix, a folder of "
      "packages or a libtorch folder",
      printable(prefix->string())));
}

void require_cuda_build(const fs::path& root) {
  const auto refuse = [&](std::string_view why) {
    throw InputError(
        fmt::format("the PyTorch in '{}' {}; {}", printable(root.string()), why, kGetTorch));
  };
  if (!is_present(root / "lib/libc10.so")) refuse("has no lib/libc10.so, so it is not built");
  if (is_present(root / "lib/libc10_hip.so")) refuse("is a ROCm build, and a CUDA one is needed");
  if (!is_present(root / "lib/libc10_cuda.so")) {
    refuse("is a CPU-only build, and a CUDA one is needed");
  }
  if (!is_present(root / "include/c10/cuda/CUDACachingAllocator.h")) {
    refuse("lacks its C++ headers, which the adapter is built with");
  }
}

int cuda_major_of(const fs::path& library) {
  const auto major = number_after(file_bytes(library), "libcudart.so.");
  if (!major) {
    throw InputError(
        fmt::format("'{}' has a static or renamed libcudart, which a stand-in cannot replace; {}",
                    printable(library.string()), kGetTorch));
  }
  if (*major != 12 && *major != 13) {
    throw InputError(fmt::format("'{}' is for CUDA {}, and the stand-ins are for CUDA 12 and 13",
                                 printable(library.string()), *major));
  }
  return *major;
}

struct TorchVersion {
  /// 211 for 2.11.
  int number = 0;
  std::string text;
};

TorchVersion torch_version(const fs::path& root) {
  const std::string header = file_bytes(root / "include/torch/headeronly/version.h") +
                             file_bytes(root / "include/torch/csrc/api/include/torch/version.h");
  const auto major = number_after(header, "#define TORCH_VERSION_MAJOR");
  const auto minor = number_after(header, "#define TORCH_VERSION_MINOR");
  const auto patch = number_after(header, "#define TORCH_VERSION_PATCH");
  if (!major || !minor) {
    throw InputError(fmt::format("the PyTorch in '{}' lacks the header torch/version.h; {}",
                                 printable(root.string()), kGetTorch));
  }
  TorchVersion version{*major * 100 + *minor,
                       fmt::format("{}.{}.{}", *major, *minor, patch.value_or(0))};
  // A Python package also says which build it is.
  const std::string python = file_bytes(root / "version.py");
  const std::string_view marker = "__version__ = '";
  if (const std::size_t at = python.find(marker); at != std::string::npos) {
    const std::size_t start = at + marker.size();
    version.text = printable(python.substr(start, python.find('\'', start) - start));
  }
  return version;
}

}  // namespace

Recipe torch_recipe(const std::optional<fs::path>& prefix) {
  const fs::path root = find_torch(prefix);
  require_cuda_build(root);
  const Paths libraries = {root / "lib/libc10_cuda.so", root / "lib/libc10.so"};
  const TorchVersion version = torch_version(root);
  Paths includes = cuda_includes(root, cuda_major_of(libraries[0]));
  includes.insert(includes.begin(), root / "include");
  // Wheels before 2.7 have libstdc++'s old std::string, which is "Ss" in a symbol's name.
  const bool new_abi =
      file_bytes(libraries[1]).find("torchCheckFailEPKcS2_jRKSs") == std::string::npos;
  return {"PyTorch " + version.text,
          "torch",
          includes,
          {fmt::format("-D_GLIBCXX_USE_CXX11_ABI={:d}", new_abi),
           fmt::format("-DVMMREF_TORCH_VERSION={}", version.number)},
          libraries};
}

}  // namespace vmmref
