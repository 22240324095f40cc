#include "trace/frames.h"

#include <fmt/core.h>

#include <algorithm>

namespace vmmref {
namespace {

std::string_view end_of(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  return text.substr(text.size() - std::min(text.size(), kLongest));
}

}  // namespace

FrameOwner owner_of_file(std::string_view path) {
  std::string file = "/" + std::string(end_of(path));
  std::ranges::replace(file, '\\', '/');
  const auto has = [&](std::string_view part) { return file.find(part) != std::string::npos; };
  // `python -c` has this name, and so has the code that starts each spawned process.
  if (file == "/<string>") return FrameOwner::python;
  const bool is_python = file.ends_with(".py") || file.ends_with(".ipynb") ||
                         file.starts_with("/In[") ||
                         (file.starts_with("/<") && !has("<frozen") && !has("<invalid>"));
  if (!is_python) return FrameOwner::none;
  if (has("/torch/") || has("/torch_npu/") || has("/torchinductor_")) return FrameOwner::torch;
  if (has("-packages/")) return FrameOwner::library;
  return has("/lib/python") ? FrameOwner::python : FrameOwner::user;
}

std::string frame_text(std::string_view path, std::uint64_t line, std::string_view function) {
  return fmt::format("{}:{} ({})", end_of(path), line, end_of(function));
}

}  // namespace vmmref
