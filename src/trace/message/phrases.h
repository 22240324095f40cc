// The words of each program's OOM message. All text here is packed, as in log_line.h.
#pragma once

#include <string_view>

#include "trace/message/oom_message.h"

namespace vmmref::message {

/// No anchor is longer, and no more of the text before one matters.
inline constexpr std::size_t kContextSize = 64;

/// The words with which a message begins.
struct Anchor {
  std::size_t begin = 0, end = 0;
  OomMessage::Source source{};
  /// Only says that memory ran out. Such words also stand before, after and inside the others.
  bool is_vague = false;
};

/// Those that end after `from`, in order.
std::vector<Anchor> find_anchors(std::string_view text, std::size_t from);

/// Fills in what the text says, from the anchor on. False if it is no OOM of a device after all.
bool read_phrases(std::string_view before, std::string_view text, OomMessage& message);

/// Adds a line of BFC's dump, which may have millions.
void read_dump_line(std::string_view line, OomMessage& message);

/// Whether the line tells of a step, an epoch, a loss, a rate or a success.
bool shows_progress(std::string_view line);
/// Whether a launcher says in it that the job has failed.
bool shows_exit(std::string_view line);

}  // namespace vmmref::message
