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
/// One line of progress may be the bar that is drawn once more as the job dies.
constexpr int kLinesOfProgress = 2;

constexpr std::array kFigures{&OomMessage::request, &OomMessage::total, &OomMessage::free,
                              &OomMessage::allocated, &OomMessage::cached};

std::ptrdiff_t count_figures(const OomMessage& message) {
  return std::ranges::count_if(kFigures,
                               [&](auto figure) { return (message.*figure).has_value(); });
}

/// Exceptions are logged and raised again, often shortened or in other words.
bool is_same_oom(const OomMessage& a, const OomMessage& b) {
  if (a.device && b.device && a.device != b.device) return false;
  // The summary is printed after the exception has freed things.
  if (b.source == OomMessage::Source::torch_summary) return true;
  return std::ranges::all_of(kFigures, [&](auto member) {
    const std::optional<Figure>&one = a.*member, &other = b.*member;
    // BFC rounds up to 256 bytes.
    return !one || !other || (*one + Figure{0, 256}).agrees_with(*other);
  });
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
  const auto [rank, body] =
      continues_ ? message::LogLine{rank_, line_} : message::split_prefix(line_);
  rank_ = rank;
  Voice& voice = voices_[rank ? *rank % kMostVoices : -1];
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
    begin(voice, anchor, rank);
  }
  extend(voice, packed.substr(done));
  if (anchors.empty() && voice.lines_of_progress < kLinesOfProgress &&
      (voice.open || voice.vague) && message::shows_progress(packed.substr(start)) &&
      ++voice.lines_of_progress == kLinesOfProgress) {
    close(voice);
    if (voice.vague) keep(voice, *std::exchange(voice.vague, {}));
    if (OomMessage* last = last_of(voice)) last->survived = true;
  }
  voice.context = packed.substr(packed.size() - std::min(packed.size(), message::kContextSize));
  line_.clear();
}

void LogReader::note_frame(Voice& voice, std::string_view body) {
  constexpr int kMostLinesAfterFrame = 12;
  if (!voice.frames.empty() &&
      (++voice.lines_since_frame > kMostLinesAfterFrame || body.starts_with("Traceback (most")))
    voice.frames.clear();
  constexpr std::string_view kFile = "File \"", kLine = "\", line ", kIn = ", in ";
  if (!body.starts_with(kFile)) return;
  const std::size_t line = body.find(kLine, kFile.size()), in = body.find(kIn, line);
  if (in == std::string_view::npos || in < line + kLine.size()) return;
  const std::string_view path = body.substr(kFile.size(), line - kFile.size());
  const auto number = parse_count(body.substr(line + kLine.size(), in - line - kLine.size()));
  const std::string_view function = body.substr(in + kIn.size());
  if (voice.frames.size() == kMostTracebackFrames) voice.frames.pop_back();
  voice.frames.emplace_front(
      owner_of_file(path),
      frame_text(path, number.value_or(0), function.substr(0, function.find_first_of(" \t"))));
  voice.lines_since_frame = 0;
}

void LogReader::extend(Voice& voice, std::string_view text) {
  if (!voice.open) return;
  voice.text += text.substr(0, kLongestMessage - voice.text.size());
  if (voice.open->source == OomMessage::Source::bfc) message::read_dump_line(text, *voice.open);
}

void LogReader::begin(Voice& voice, const message::Anchor& anchor, std::optional<int> rank) {
  OomMessage message{.source = anchor.source, .line = line_number_, .rank = rank};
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
      std::tie(message->stack, message->site) = std::tie(vague->stack, vague->site);
    keep(voice, std::move(*message));
  }
  voice.text.clear();
}

OomMessage* LogReader::last_of(const Voice& voice) {
  return voice.last && *voice.last >= dropped_ ? &messages_[*voice.last - dropped_] : nullptr;
}

void LogReader::keep(Voice& voice, OomMessage message) {
  OomMessage* last = last_of(voice);
  if (last != nullptr && !last->survived && is_same_oom(*last, message)) {
    const bool is_summary = message.source == OomMessage::Source::torch_summary;
    if (!is_summary && count_figures(message) > count_figures(*last)) std::swap(*last, message);
    if (last->stack.empty())
      std::tie(last->stack, last->site) = std::tie(message.stack, message.site);
    return;
  }
  // Processes with no rank in their lines are told apart by their devices.
  if (last != nullptr && (message.rank || last->device == message.device)) last->survived = true;
  voice.last = dropped_ + messages_.size();
  messages_.push_back(std::move(message));
  if (messages_.size() <= kMostMessages) return;
  messages_.pop_front();
  ++dropped_;
}

MessageLog LogReader::finish() && {
  const std::uint64_t lines = line_number_ - (line_.empty() ? 1 : 0);
  end_line();
  for (auto& [rank, voice] : voices_) close(voice);
  // A launcher repeats such words, without the rank, after the message that it has passed on.
  const bool has_fatal = !std::ranges::all_of(messages_, &OomMessage::survived);
  for (auto& [rank, voice] : voices_) {
    if (voice.vague && !has_fatal) keep(voice, std::move(*voice.vague));
  }
  std::vector<OomMessage> messages(messages_.begin(), messages_.end());
  // A summary is not an OOM, and stands only for lack of one.
  const auto is_summary = [](const OomMessage& each) {
    return each.source == OomMessage::Source::torch_summary;
  };
  if (!std::ranges::all_of(messages, is_summary)) std::erase_if(messages, is_summary);
  std::ranges::stable_sort(messages, {}, &OomMessage::line);
  return {std::move(messages), dropped_, lines};
}

}  // namespace vmmref
