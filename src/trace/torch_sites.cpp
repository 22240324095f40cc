#include "trace/torch_sites.h"

#include <fmt/core.h>

#include <algorithm>

namespace vmmref::torch_records {
namespace {

std::string_view text_at(Document::Value frame, std::string_view key) {
  constexpr std::size_t kLongest = 200;
  const auto value = frame.find(key);
  const std::string_view text = value ? value->text() : "";
  return text.substr(text.size() - std::min(text.size(), kLongest));
}

}  // namespace

Sites::Frame Sites::read(Document::Value frame) {
  const auto [known, is_new] = frames_.try_emplace(frame.id());
  if (!is_new) return known->second;
  std::string file = "/" + std::string(text_at(frame, "filename"));
  std::replace(file.begin(), file.end(), '\\', '/');
  const auto has = [&](std::string_view part) { return file.find(part) != std::string::npos; };
  const bool is_python = file.ends_with(".py") || file.ends_with(".ipynb") ||
                         (file.starts_with("/<") && !has("<frozen") && !has("<invalid>"));
  if (!is_python) return {};

  const auto line = frame.find("line");
  const std::string text =
      fmt::format("{}:{} ({})", text_at(frame, "filename"), line ? line->natural().value_or(0) : 0,
                  text_at(frame, "name"));
  const auto [entry, is_first] = numbers_.try_emplace(text, texts_.size());
  if (is_first) texts_.push_back(text);
  const bool is_torch = has("/torch/") || has("/torch_npu/") || has("/torchinductor_");
  const bool is_library = has("-packages/") || has("/lib/python");
  const Owner owner = is_torch ? Owner::torch : is_library ? Owner::library : Owner::user;
  return known->second = {owner, entry->second};
}

std::uint32_t Sites::number(Document::Value record) {
  const auto stack = record.find("frames");
  if (!stack || stack->kind() != Document::Kind::list || stack->size() == 0) return 0;
  const auto [known, is_new] = stacks_.try_emplace(stack->id());
  if (!is_new) return known->second;
  Frame best;
  for (std::size_t i = 0; i < stack->size() && best.owner != Owner::user; ++i) {
    const Frame frame = read((*stack)[i]);
    if (frame.owner < best.owner) best = frame;
  }
  return known->second = best.number;
}

}  // namespace vmmref::torch_records
