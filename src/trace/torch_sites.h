#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "trace/document.h"

namespace vmmref::torch_records {

/// Picks, from each stack of frames, the line that the user would want to see: the innermost that
/// is their own Python, else another library's, else PyTorch's. Frames that make no sense are
/// passed over. A shared stack or frame is read once.
class Sites {
 public:
  /// For a record with `frames`. 0 if it has no Python frame.
  std::uint32_t number(Document::Value record);
  /// By number, as in "train.py:34 (step)".
  std::vector<std::string> take() && { return std::move(texts_); }

 private:
  enum class Owner { user, library, torch, none };
  struct Frame {
    Owner owner = Owner::none;
    std::uint32_t number = 0;
  };
  Frame read(Document::Value frame);

  std::vector<std::string> texts_{""};
  std::unordered_map<std::string, std::uint32_t> numbers_;
  std::unordered_map<Document::Id, std::uint32_t> stacks_;
  std::unordered_map<Document::Id, Frame> frames_;
};

}  // namespace vmmref::torch_records
