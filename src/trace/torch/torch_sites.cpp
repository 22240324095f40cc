#include "trace/torch/torch_sites.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>

namespace vmmref::torch_records {
namespace {

std::string_view text_at(Document::Value frame, std::string_view key) {
  const auto value = frame.find(key);
  return value ? value->text() : "";
}

}  // namespace

Sites::Frame Sites::read(Document::Value frame) {
  const auto [known, is_new] = frames_.try_emplace(frame.id());
  if (!is_new) return known->second;
  const std::string_view file = text_at(frame, "filename"), name = text_at(frame, "name");
  const FrameOwner owner = owner_of_file(file);
  if (owner == FrameOwner::none) return {};
  const auto line = frame.find("line");
  const auto [entry, is_first] = sites_.try_emplace(
      frame_text(file, line ? line->natural().value_or(0) : 0, name), texts.size());
  if (is_first) texts.push_back(entry->first);
  // Other frames of PyTorch's only wrap the user's loop.
  const bool wraps = file.ends_with("_contextlib.py") || name == "_wrap" ||
                     name == "decorate_autocast" || file.ends_with("__init__.py");
  const bool sets_up = name == "__init__" || name == "_apply" || name == "from_pretrained" ||
                       name.starts_with("load_") || name.starts_with("_load");
  return known->second = {owner, entry->second, owner == FrameOwner::torch && !wraps, sets_up};
}

Trace::Stack Sites::describe(const std::vector<Frame>& frames) {
  constexpr std::size_t kMostFrames = 64;
  Trace::Stack stack;
  const auto best = std::ranges::min_element(frames, {}, &Frame::owner);
  stack.site = best->site;
  const auto library = std::ranges::find(frames.begin(), best, FrameOwner::library, &Frame::owner);
  if (library != best) stack.library_site = library->site;
  for (std::size_t i = 0; i < std::min(frames.size(), kMostFrames); ++i)
    stack.frames.push_back(frames[i].site);
  stack.sets_up = std::ranges::any_of(frames, &Frame::sets_up);
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile views::reverse.
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    stack.is_in_model |= frame->enters_model;
    if (frame->owner == FrameOwner::torch) continue;
    boost::hash_combine(stack.place_in_loop, frame->site);
    if (!stack.is_in_model && frame->owner == FrameOwner::user) stack.caller_site = frame->site;
    if (stack.is_in_model) break;
  }
  return stack;
}

std::uint32_t Sites::number(Document::Value record) {
  const auto list = record.find("frames");
  if (!list || list->kind() != Document::Kind::list) return 0;
  const auto [known, is_new] = by_value_.try_emplace(list->id());
  if (!is_new) return known->second;
  std::vector<Frame> frames;
  std::vector<std::uint32_t> sites;
  for (std::size_t i = 0; i < list->size(); ++i) {
    const Frame frame = read((*list)[i]);
    if (frame.owner == FrameOwner::none) continue;
    frames.push_back(frame);
    sites.push_back(frame.site);
  }
  if (frames.empty()) return 0;
  const auto [entry, is_first] = by_sites_.try_emplace(std::move(sites), stacks.size());
  if (is_first) stacks.push_back(describe(frames));
  return known->second = entry->second;
}

}  // namespace vmmref::torch_records
