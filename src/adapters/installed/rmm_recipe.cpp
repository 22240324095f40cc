#include <fmt/format.h>

#include "adapters/installed/recipe.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kGetRmm =
    "releases 25.10 to 26.04 can be checked: pip install 'librmm-cu13==25.10.*'";
constexpr const char* kRmmVersionHeader = "include/rmm/version_config.hpp";

fs::path find_rmm(const std::optional<fs::path>& prefix) {
  const auto start = prefix ? prefix : python_package("librmm");
  if (!start) {
    throw InputError(fmt::format(
        "the Python in PATH has no librmm: name an installation with rmm:PREFIX, or get one; {}",
        kGetRmm));
  }
  for (const fs::path& root : package_roots(*start, "librmm")) {
    if (is_present(root / kRmmVersionHeader)) return root;
  }
  throw InputError(fmt::format("there is no RMM in '{}'; {}", printable(start->string()), kGetRmm));
}

std::optional<fs::path> library_in(const fs::path& root, const char* name) {
  for (const char* folder : {"lib64", "lib"}) {
    if (is_present(root / folder / name)) return root / folder / name;
  }
  return std::nullopt;
}

/// The CUDA that a wheel is for. It shows only in the wheel's name.
int rmm_cuda_major(const fs::path& root, int year, int month) {
  const auto metadata = fmt::format("librmm_cu12-{}.{}.0.dist-info", year, month);
  return is_present(root.parent_path() / metadata) ? 12 : 13;
}

}  // namespace

Recipe rmm_recipe(const std::optional<fs::path>& prefix) {
  const fs::path root = find_rmm(prefix);
  const std::string header = file_bytes(root / kRmmVersionHeader);
  const int year = number_after(header, "#define RMM_VERSION_MAJOR").value_or(0);
  const int month = number_after(header, "#define RMM_VERSION_MINOR").value_or(0);
  const std::string title = fmt::format("RMM {}.{:02}", year, month);
  const auto refuse = [&](std::string_view why) {
    return InputError(
        fmt::format("{} in '{}' {}; {}", title, printable(root.string()), why, kGetRmm));
  };
  if (year * 100 + month < 2510) throw refuse("is older than the adapter knows");
  if (is_present(root / "include/rmm/mr/detail/pool_memory_resource_impl.hpp")) {
    throw refuse(
        "has its pool compiled into librmm.so with a static libcudart, which a stand-in cannot "
        "replace");
  }
  const auto librmm = library_in(root, "librmm.so");
  if (!librmm) throw refuse("lacks librmm.so");
  // conda puts the logger in the same prefix, and pip in a package of its own.
  const fs::path logger_root =
      is_present(root / "include/rapids_logger") ? root : root.parent_path() / "rapids_logger";
  const auto logger = library_in(logger_root, "librapids_logger.so");
  if (!logger) throw refuse("lacks the package rapids-logger: install it without --no-deps");

  Paths includes = {root / "include/rapids", root / "include", logger_root / "include"};
  for (const fs::path& folder : cuda_includes(root, rmm_cuda_major(root, year, month))) {
    includes.push_back(folder);
  }
  return {title,
          "rmm",
          includes,
          {"-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE",
           "-DRMM_LOG_ACTIVE_LEVEL=RAPIDS_LOGGER_LOG_LEVEL_OFF"},
          {*librmm, *logger}};
}

}  // namespace vmmref
