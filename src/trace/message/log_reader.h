#pragma once

#include <deque>
#include <map>

#include "trace/frames.h"
#include "trace/message/log_line.h"
#include "trace/message/phrases.h"

namespace vmmref {

/// Finds the OOM messages in a log of any size, in constant memory and linear time. The log comes
/// in pieces that may end anywhere. Nothing in it is an error.
class LogReader {
 public:
  /// UTF-8, or anything else that has ASCII in it.
  void add(std::string_view text);
  MessageLog finish() &&;

 private:
  /// The lines of one rank, which those of others may interrupt.
  struct Voice {
    /// The end of the packed text so far.
    std::string context;
    /// The message that is being read: what stood before its anchor, and its text from there on.
    std::optional<OomMessage> open;
    std::string before, text;
    /// The last words that only said that memory ran out, unless a message belongs to them.
    std::optional<OomMessage> vague;
    /// Since the last anchor; and since the last of `frames`.
    int lines_of_progress = 0;
    int lines_since_frame = 0;
    std::deque<std::pair<FrameOwner, std::string>> frames;
    bool starts_at_top = false;
    /// Its last message, by its number among all.
    std::optional<std::uint64_t> last;
  };

  void end_line();
  void note_outcome(Voice& voice, std::string_view packed);
  void note_frame(Voice& voice, std::string_view body);
  static void extend(Voice& voice, std::string_view text);
  void begin(Voice& voice, const message::Anchor& anchor);
  void close(Voice& voice);
  void keep(Voice& voice, OomMessage message);
  OomMessage* last_of(const Voice& voice);

  std::string line_, packed_;
  bool was_return_ = false;
  /// Of a line that is too long to take at once.
  bool continues_ = false;
  std::optional<int> rank_;
  int voice_ = -1;
  /// Lines of progress have made an OOM count as caught, which the job's exit would undo.
  bool may_be_wrongly_caught_ = false;
  std::uint64_t line_number_ = 1;
  std::map<int, Voice> voices_;
  std::deque<OomMessage> messages_;
  std::uint64_t dropped_ = 0;
};

}  // namespace vmmref
