#include "trace/message/log_reader.h"

#include <algorithm>
#include <utility>

#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::size_t kLongestLine = 64 * KiB;
constexpr std::size_t kLongestMessage = 4 * KiB;
constexpr std::size_t kMostMessages = 1000;
constexpr std::size_t kMostTracebackFrames = 48;
constexpr int kMostVoices = 1024;

/// How many lines of progress show that the job went on. One may be the bar that is drawn once more
/// as it dies, and a buffer of standard output comes after the traceback that ends it.
int progress_after(const OomMessage& message) {
  return message.reached_top ? 500 : message.was_raised ? 3 : 2;
}

constexpr std::array kFigures{&OomMessage::request, &OomMessage::total, &OomMessage::free,
                              &OomMessage::allocated, &OomMessage::cached};

std::ptrdiff_t count_figures(const OomMessage& message) {
  return std::ranges::count_if(kFigures,
                               [&](auto figure) { return (message.*figure).has_value(); });
}

/// Exceptions are logged and raised again, often shortened or in other words.
bool is_same_oom(const OomMessage& a, const OomMessage& b) {
  if (a.device && b.device && a.device != b.device) return false;
  if ((a.source == OomMessage::Source::cuda) != (b.source == OomMessage::Source::cuda))
    return false;
  // The summary is printed after the exception has freed things.
  if (b.source == OomMessage::Source::torch_summary) return true;
  return std::ranges::all_of(kFigures, [&](auto member) {
    const std::optional<Figure>&one = a.*member, &other = b.*member;
    // BFC rounds up to 256 bytes.
    return !one || !other || (*one + Figure{0, 256}).agrees_with(*other);
  });
}

void take_traceback(const OomMessage& from, OomMessage& to) {
  std::tie(to.stack, to.site, to.was_raised, to.reached_top) =
      std::tie(from.stack, from.site, from.was_raised, from.reached_top);
}

/// PyTorch puts a rank before a traceback, and not before what the job itself prints. So an OOM
/// that was only logged is the one that is raised later on its device, or else it was caught.
void settle_the_logged(std::vector<OomMessage>& messages) {
  for (std::size_t i = messages.size(); i-- != 0;) {
    OomMessage& logged = messages[i];
    const auto here = messages.begin() + static_cast<std::ptrdiff_t>(i);
    const auto raised = std::find_if(here + 1, messages.end(), [&](const OomMessage& later) {
      return later.was_raised && (!later.rank || !logged.rank || later.rank == logged.rank) &&
             (!later.device || !logged.device || later.device == logged.device);
    });
    if (logged.was_raised || logged.survived || raised == messages.end()) continue;
    logged.survived = true;
    if (raised->request && is_same_oom(logged, *raised)) messages.erase(here);
  }
}

}  // namespace

void LogReader::add(std::string_view text) {
  while (!text.empty()) {
    if (std::exchange(was_return_, false) && text[0] == '\n') text.remove_prefix(1);
    const std::string_view room = text.substr(0, kLongestLine - line_.size());
    const auto* end = std::ranges::find_if(room, [](char c) { return c == '\n' || c == '\r'; });
    line_.append(room.begin(), end);
    const bool ends = end != room.end();
    was_return_ = ends && *end == '\r';
    text.remove_prefix(static_cast<std::size_t>(end - room.begin()) + (ends ? 1 : 0));
    if (!ends && line_.size() < kLongestLine) return;
    end_line();
    continues_ = !ends;
    line_number_ += ends ? 1 : 0;
  }
}

void LogReader::end_line() {
  message::strip_escapes(line_);
  if (!continues_) {
    const message::LogLine split = message::split_prefix(line_);
    line_.erase(0, line_.size() - split.body.size());
    rank_ = split.rank;
    voice_ = rank_ ? *rank_ % kMostVoices : split.process ? -2 - *split.process % kMostVoices : -1;
  }
  const std::string_view body = line_;
  Voice& voice = voices_[voice_];
  note_frame(voice, body);
  packed_ = voice.context;
  const std::size_t start = packed_.size();
  message::append_packed(body, packed_);
  const std::string_view packed = packed_;

  std::size_t done = start;
  const std::vector<message::Anchor> anchors = message::find_anchors(packed, start);
  for (const message::Anchor& anchor : anchors) {
    if (anchor.begin > done) extend(voice, packed.substr(done, anchor.begin - done));
    done = anchor.is_vague ? std::max(done, anchor.begin) : anchor.begin;
    begin(voice, anchor);
  }
  extend(voice, packed.substr(done));
  if (anchors.empty()) {
    note_outcome(voice, packed.substr(start));
    // In a rank's own file, the job may put the rank before what it prints, and Python does not.
    if (rank_ && voices_.size() == 2 && voices_.contains(-1))
      note_outcome(voices_[-1], packed.substr(start));
  }
  voice.context = packed.substr(packed.size() - std::min(packed.size(), message::kContextSize));
  line_.clear();
}

void LogReader::note_outcome(Voice& voice, std::string_view packed) {
  if (may_be_wrongly_caught_ && message::shows_exit(packed)) {
    may_be_wrongly_caught_ = false;
    for (auto& [number, each] : voices_) {
      if (OomMessage* last = last_of(each); last != nullptr && last->was_raised && !each.open)
        last->survived = false;
    }
  }
  const std::optional<OomMessage>& latest = voice.open ? voice.open : voice.vague;
  if (!latest || !message::shows_progress(packed) ||
      ++voice.lines_of_progress < progress_after(*latest))
    return;
  close(voice);
  if (voice.vague) keep(voice, *std::exchange(voice.vague, {}));
  if (OomMessage* last = last_of(voice)) may_be_wrongly_caught_ = last->survived = true;
}

void LogReader::note_frame(Voice& voice, std::string_view body) {
  constexpr int kMostLinesAfterFrame = 16;
  const bool starts = body.substr(0, 128).find("Traceback (most") != std::string_view::npos;
  if (!voice.frames.empty() && (++voice.lines_since_frame > kMostLinesAfterFrame || starts))
    voice.frames.clear();
  // TensorFlow's allocator has the figures of the exception that follows. Others have had their
  // say.
  if (starts && voice.open && voice.open->source != OomMessage::Source::bfc) close(voice);
  const auto frame = message::frame_in(body);
  if (!frame) return;
  if (voice.frames.empty())
    voice.starts_at_top = frame->function == "<module>" || frame->function == "_run_module_as_main";
  if (voice.frames.size() == kMostTracebackFrames) voice.frames.pop_back();
  voice.frames.emplace_front(owner_of_file(frame->path),
                             frame_text(frame->path, frame->line, frame->function));
  voice.lines_since_frame = 0;
}

void LogReader::extend(Voice& voice, std::string_view text) {
  if (!voice.open) return;
  voice.text += text.substr(0, kLongestMessage - voice.text.size());
  if (voice.open->source == OomMessage::Source::bfc) message::read_dump_line(text, *voice.open);
}

void LogReader::begin(Voice& voice, const message::Anchor& anchor) {
  OomMessage message{.source = anchor.source,
                     .line = line_number_,
                     .rank = rank_,
                     .was_raised = !voice.frames.empty(),
                     .reached_top = !voice.frames.empty() && voice.starts_at_top};
  for (const auto& [owner, text] : voice.frames) message.stack.push_back(text);
  const auto best =
      std::ranges::min_element(voice.frames, {}, [](auto& frame) { return frame.first; });
  if (best != voice.frames.end()) message.site = best->second;
  const std::size_t context = std::min(anchor.begin, message::kContextSize);
  const std::string before = packed_.substr(anchor.begin - context, context);
  voice.lines_of_progress = 0;
  if (anchor.is_vague) {
    (void)message::read_phrases(before, packed_.substr(anchor.begin, anchor.end - anchor.begin),
                                message);
    if (!voice.vague || !message.stack.empty()) voice.vague = std::move(message);
    return;
  }
  close(voice);
  voice.open = std::move(message);
  voice.before = before;
}

void LogReader::close(Voice& voice) {
  std::optional<OomMessage> message = std::exchange(voice.open, {});
  if (message && message::read_phrases(voice.before, voice.text, *message)) {
    // TensorFlow's exception has the traceback, and its allocator's message has the figures.
    if (const auto vague = std::exchange(voice.vague, {}); vague && message->stack.empty())
      take_traceback(*vague, *message);
    keep(voice, std::move(*message));
  }
  voice.text.clear();
}

OomMessage* LogReader::last_of(const Voice& voice) {
  return voice.last && *voice.last >= dropped_ ? &messages_[*voice.last - dropped_] : nullptr;
}

void LogReader::keep(Voice& voice, OomMessage message) {
  OomMessage* last = last_of(voice);
  // Two tracebacks from the top with no rank are of two processes, however alike.
  const bool is_another = last != nullptr && last->reached_top && message.reached_top &&
                          !message.rank && last->stack == message.stack;
  if (last != nullptr && !last->survived && !is_another && is_same_oom(*last, message)) {
    const bool is_summary = message.source == OomMessage::Source::torch_summary;
    if (!is_summary && count_figures(message) > count_figures(*last)) std::swap(*last, message);
    if (last->stack.empty()) take_traceback(message, *last);
    last->reached_top |= message.reached_top;
    return;
  }
  // Processes with no rank in their lines are told apart by their devices.
  if (last != nullptr && !last->reached_top && (message.rank || last->device == message.device))
    last->survived = true;
  voice.last = dropped_ + messages_.size();
  messages_.push_back(std::move(message));
  if (messages_.size() <= kMostMessages) return;
  messages_.pop_front();
  ++dropped_;
}

MessageLog LogReader::finish() && {
  end_line();
  for (auto& [rank, voice] : voices_) close(voice);
  // A launcher repeats such words, without the rank, after the message that it has passed on.
  const bool has_fatal = !std::ranges::all_of(messages_, &OomMessage::survived);
  const bool has_raised = std::ranges::any_of(
      messages_, [](const OomMessage& each) { return each.was_raised && !each.survived; });
  for (auto& [rank, voice] : voices_) {
    if (voice.vague && (!has_fatal || (voice.vague->was_raised && !has_raised)))
      keep(voice, std::move(*voice.vague));
  }
  std::vector<OomMessage> messages(messages_.begin(), messages_.end());
  // A summary is not an OOM, and stands only for lack of one.
  const auto is_summary = [](const OomMessage& each) {
    return each.source == OomMessage::Source::torch_summary;
  };
  if (!std::ranges::all_of(messages, is_summary)) std::erase_if(messages, is_summary);
  std::ranges::stable_sort(messages, {}, &OomMessage::line);
  settle_the_logged(messages);
  return {std::move(messages), dropped_};
}

}  // namespace vmmref
