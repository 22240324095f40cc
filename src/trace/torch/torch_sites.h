#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "trace/document/document.h"
#include "trace/frames.h"
#include "trace/trace.h"

namespace vmmref::torch_records {

/// Numbers the stacks of a snapshot, and their Python lines. Frames that make no sense are passed
/// over. A shared stack or frame is read once.
class Sites {
 public:
  /// For a record with `frames`: an index into `stacks`, which is 0 if it has no Python frame.
  std::uint32_t number(Document::Value record);

  /// As in Trace.
  std::vector<std::string> texts{""};
  std::vector<Trace::Stack> stacks{{}};

 private:
  struct Frame {
    FrameOwner owner = FrameOwner::none;
    std::uint32_t site = 0;
    /// What it calls is a part of a model or of an optimizer; or it builds or loads one.
    bool enters_model = false;
    bool sets_up = false;
  };
  Frame read(Document::Value frame);
  static Trace::Stack describe(const std::vector<Frame>& frames);

  std::unordered_map<std::string, std::uint32_t> sites_;
  std::map<std::vector<std::uint32_t>, std::uint32_t> by_sites_;
  std::unordered_map<Document::Id, std::uint32_t> by_value_;
  std::unordered_map<Document::Id, Frame> frames_;
};

}  // namespace vmmref::torch_records
