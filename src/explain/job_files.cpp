#include "explain/job_files.h"

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "explain/cause/advice.h"
#include "explain/cause/holders.h"
#include "explain/cause/verdict.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

using Source = OomMessage::Source;

/// The last number that follows "rank".
std::optional<int> rank_in_path(const std::string& path) {
  const std::string lower = lower_case(path);
  for (std::size_t at = lower.size();
       at != 0 && (at = lower.rfind("rank", at - 1)) != std::string::npos;) {
    const std::size_t first = std::min(lower.find_first_not_of("_-=. ", at + 4), lower.size());
    const std::string digits =
        lower.substr(first, lower.find_first_not_of("0123456789", first) - first);
    if (const auto rank = digits.size() < 8 ? parse_count(digits) : std::nullopt)
      return static_cast<int>(*rank);
  }
  return std::nullopt;
}

Framework framework_of(const OomMessage& message) {
  switch (message.source) {
    case Source::paddle:
      return Framework::paddle;
    case Source::bfc:
    case Source::xla:
      return Framework::xla;
    case Source::rmm:
      return Framework::rmm;
    case Source::cupy:
      return Framework::cupy;
    default:
      break;
  }
  if (message.backend == "HIP") return Framework::torch_hip;
  if (message.backend == "XPU") return Framework::torch_xpu;
  return message.backend == "NPU" ? Framework::torch_npu : Framework::torch;
}

Framework framework_of(std::string_view format) {
  if (format.starts_with("PyTorch")) return Framework::torch;
  return format.starts_with("RMM")      ? Framework::rmm
         : format.starts_with("Paddle") ? Framework::paddle
                                        : Framework::none;
}

Explanation::Oom oom_of(const std::string& path, const OomMessage& message) {
  const Books books = books_of(message);
  return {.request_bytes = message.request.value_or(Figure{}).bytes,
          .live_bytes = books.live.value_or(0),
          .device_free_bytes = books.free,
          .survived = message.survived,
          .device = message.device.value_or(0),
          .site = message.site,
          .stack = message.stack,
          .file = path,
          .rank = message.rank ? message.rank : rank_in_path(path),
          .line = message.line,
          .knows_request = message.request.has_value(),
          .knows_live = books.live.has_value(),
          .is_elsewhere = true};
}

int fatality_of(const OomMessage& message) {
  return message.survived ? 0 : message.reached_top ? 3 : message.was_raised ? 2 : 1;
}

bool ended_by_oom(const Trace& trace) {
  return !trace.failures.empty() && !trace.failures.back().survived;
}

/// Of the ranks that died, the first may have taken the others with it.
auto interest_of(const Trace& trace) {
  const double time_us = trace.failures.empty() ? 0 : trace.failures.back().time_us.value_or(0);
  return std::tuple(ended_by_oom(trace), !trace.failures.empty(),
                    ended_by_oom(trace) ? -time_us : time_us, peak_requested_bytes(trace));
}

}  // namespace

void JobFiles::add(const std::string& path, Loaded loaded) {
  for (OomMessage& message : loaded.log.messages) {
    ooms_.push_back(oom_of(path, message));
    messages_.push_back({path, std::move(message), ooms_.size() - 1});
  }
  if (loaded.log.dropped_messages != 0) {
    warnings_.push_back(fmt::format("{} has {} earlier OOM messages, which are not listed",
                                    printable(path), loaded.log.dropped_messages));
  }
  if (!loaded.log.messages.empty()) return;

  Recording recording{path, loaded.format, rank_in_path(path), {}};
  if (question_.capacity_bytes) loaded.program.capacity_bytes = question_.capacity_bytes;
  recording.trace = loaded.trace ? std::move(*loaded.trace)
                                 : to_trace(loaded.program, recording.capacity_bytes.emplace());
  difference_.clear();
  bool is_better = !chosen_ || interest_of(recording.trace) > interest_of(chosen_->trace);
  if (++trace_files_ == 2 && chosen_ && chosen_->rank == recording.rank) {
    const Trace &first = chosen_->trace, &second = recording.trace;
    const bool is_reversed = second.end_time_us && second.end_time_us < first.end_time_us;
    difference_ = is_reversed ? find_difference(second, first) : find_difference(first, second);
    is_better = ended_by_oom(first) == ended_by_oom(second) ? !is_reversed : ended_by_oom(second);
  }
  const auto list = [&](const Trace& trace) {
    for (Explanation::Oom& oom : list_ooms(trace)) {
      std::tie(oom.file, oom.rank, oom.is_elsewhere) = std::tuple(path, recording.rank, true);
      ooms_.push_back(std::move(oom));
    }
  };
  for (const Trace& other : loaded.other_traces) list(other);
  recording.first_oom = ooms_.size();
  list(recording.trace);
  if (std::error_code error; loaded.trace && !recording.trace.failures.empty() && path != "-" &&
                             std::filesystem::is_regular_file(path, error))
    endings_.push_back(recording.last_oom());
  if (is_better) chosen_ = std::move(recording);
}

void JobFiles::pair_messages() {
  const Bytes segment_bytes = chosen_ ? chosen_->trace.torch_rules.large_segment_bytes : 0;
  for (std::size_t i = ooms_.size(); i-- != 0;) {
    Explanation::Oom& oom = ooms_[i];
    for (auto each = messages_.rbegin(); !oom.line && each != messages_.rend(); ++each) {
      const OomMessage& message = each->message;
      const std::optional<int> rank = ooms_[each->oom].rank;
      // It names the segment, and counts the live blocks as they were rounded.
      const bool has_sizes = message.request && message.allocated &&
                             message.request->most() >= oom.request_bytes &&
                             message.request->least() <= oom.request_bytes + segment_bytes &&
                             message.allocated->most() >= oom.live_bytes;
      const bool has_free = !message.free || !oom.device_free_bytes ||
                            message.free->agrees_with({*oom.device_free_bytes});
      if (each->is_paired || !has_sizes || !has_free ||
          message.device.value_or(oom.device) != oom.device ||
          (rank && oom.rank && rank != oom.rank))
        continue;
      each->is_paired = true;
      pairs_[i] = static_cast<std::size_t>(messages_.rend() - each) - 1;
      // A snapshot that is taken at the OOM cannot show what came after it, and in a later one a
      // clean-up can look like going on.
      if (message.survived || message.reached_top) oom.survived = message.survived;
      break;
    }
  }
}

const JobFiles::Message* JobFiles::message_of(std::size_t oom) const {
  const auto pair = pairs_.find(oom);
  return pair == pairs_.end() ? nullptr : &messages_[pair->second];
}

int JobFiles::fatality(std::size_t oom) const {
  if (oom == SIZE_MAX || ooms_[oom].survived) return 0;
  const Message* own = message_of(oom);
  return own == nullptr ? 1 : fatality_of(own->message);
}

void JobFiles::choose_by_messages() {
  const auto worst =
      std::ranges::max_element(endings_, {}, [&](std::size_t oom) { return fatality(oom); });
  if (worst == endings_.end() || fatality(*worst) <= fatality(chosen_.value().last_oom())) return;
  const Explanation::Oom& oom = ooms_[*worst];
  Loaded loaded = load_file_or_log(oom.file, device_, {});
  const std::size_t failures = loaded.trace ? loaded.trace->failures.size() : 0;
  if (!loaded.trace || failures == 0 || failures > *worst + 1)
    throw InputError(printable(oom.file) + " changed while it was read");
  chosen_ = {oom.file, loaded.format,        oom.rank, std::move(*loaded.trace),
             {},       *worst + 1 - failures};
}

bool JobFiles::prefers_trace(const Message* worst) const {
  if (!chosen_) return false;
  const std::size_t last = chosen_->last_oom();
  if (worst == nullptr || worst == message_of(last) || question_.request_bytes) return true;
  if (fatality(last) == 0) return worst->message.survived && last != SIZE_MAX;
  // Of the same rank, it may be the trace's own message, in figures that do not pair.
  const std::optional<int> rank = ooms_[worst->oom].rank;
  return !rank || !chosen_->rank || rank == chosen_->rank ||
         fatality_of(worst->message) <= fatality(last);
}

std::vector<Explanation::Oom> JobFiles::ooms_besides(std::size_t judged) {
  std::vector<bool> is_left_out(ooms_.size());
  if (judged != SIZE_MAX) is_left_out[judged] = true;
  for (const auto& [oom, message] : pairs_)
    is_left_out[messages_[message].oom == judged ? oom : messages_[message].oom] = true;
  std::vector<Explanation::Oom> others;
  for (std::size_t i = 0; i < ooms_.size(); ++i) {
    if (!is_left_out[i]) others.push_back(std::move(ooms_[i]));
  }
  return others;
}

Explanation JobFiles::explain_trace() {
  Recording& recording = chosen_.value();
  const std::size_t failures = recording.trace.failures.size(), last = recording.last_oom();
  if (failures != 0) recording.trace.failures.back().survived = ooms_[last].survived;
  const Message* own = message_of(last);
  Question question = question_;
  if (recording.capacity_bytes) question.capacity_bytes = recording.capacity_bytes;
  if (own != nullptr) question.message = own->message;
  question.framework = own != nullptr ? framework_of(own->message) : framework_of(recording.format);
  Explanation out = vmmref::explain(recording.trace, question);
  out.path = recording.path;
  out.format = recording.format;
  out.difference = std::move(difference_);
  for (std::size_t i = 0; i < failures; ++i) ooms_[recording.first_oom + i].is_elsewhere = false;
  if (out.request)
    std::tie(out.request->file, out.request->rank) = std::tie(recording.path, recording.rank);
  out.other_ooms = ooms_besides(question_.request_bytes ? SIZE_MAX : last);
  return out;
}

Explanation JobFiles::explain_message(const Message& message) {
  chosen_.reset();
  Explanation::Oom oom = ooms_[message.oom];
  if (question_.request_bytes)
    std::tie(oom.request_bytes, oom.knows_request) = std::pair(*question_.request_bytes, true);
  Explanation out{.path = message.path,
                  .format = "log",
                  .framework = framework_of(message.message),
                  .has_trace = false,
                  .device = oom.device,
                  .request = oom,
                  .other_ooms = ooms_besides(message.oom),
                  .moment = "at the OOM"};
  judge_message(message.message, out, question_.capacity_bytes,
                question_.request_bytes.has_value());
  advise(nullptr, {}, out);
  return out;
}

Explanation JobFiles::explain() {
  pair_messages();
  choose_by_messages();
  const auto worst = std::ranges::max_element(messages_, {}, [](const Message& each) {
    const OomMessage& message = each.message;
    return std::tuple(!message.survived, message.was_raised, message.request.has_value(),
                      message.allocated.has_value(), fatality_of(message),
                      message.survived ? each.oom : 0);
  });
  Explanation out = prefers_trace(worst == messages_.end() ? nullptr : &*worst)
                        ? explain_trace()
                        : explain_message(*worst);
  out.warnings.insert(out.warnings.end(), warnings_.begin(), warnings_.end());
  return out;
}

}  // namespace vmmref
