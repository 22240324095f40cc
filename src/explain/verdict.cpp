#include "explain/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "explain/layout.h"
#include "explain/torch_rules.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr const char* kAskForCapacity =
    "Pass --capacity SIZE with the most that the process could have: the device's memory less what "
    "others use, or the limit that was set.";

template <class... Sizes>
std::string with_sizes(const char* sentence, Sizes... sizes) {
  return fmt::format(fmt::runtime(sentence), rounded_size_text(sizes)...);
}

class Judge {
 public:
  explicit Judge(Explanation& explanation)
      : out_(explanation), layout_(explanation.layout), request_(*explanation.request) {
    const auto is_expandable = [](const Layout::Segment& each) { return each.page_bytes != 0; };
    segment_bytes_ = torch_rules::segment_for(
        request_.request_bytes,
        std::any_of(layout_.segments.begin(), layout_.segments.end(), is_expandable));
  }

  void failed(std::optional<Bytes> given) {
    if (given) {
      compare(*given, with_sizes("The process could have {}, as given.", *given));
      doubt(*given);
    } else if (!layout_.is_recorded || !request_.device_free_bytes) {
      conclude(Verdict::unknown, "The trace does not say how much memory the process could have.");
    } else if (has_room(*request_.device_free_bytes)) {
      conclude(Verdict::unknown, "A limit was in force that the snapshot does not record.");
      say("The device had {} free, and the request needed a segment of only {}.",
          *request_.device_free_bytes, segment_bytes_);
    } else {
      const Bytes could_have = layout_.reserved_bytes + *request_.device_free_bytes;
      compare(could_have,
              with_sizes("The process could have {}: {} reserved + {} free on the device.",
                         could_have, layout_.reserved_bytes, *request_.device_free_bytes));
    }
  }

  void supposed(std::optional<Bytes> given) {
    out_.capacity_bytes = given;
    const bool exceeds = given && needed() > *given;
    if (!exceeds && largest_hole(true) >= request_.request_bytes) {
      conclude(Verdict::no_oom, "The request fits in a free block of the cache.");
    } else if (!exceeds && given && kept_bytes() + segment_bytes_ <= *given) {
      conclude(Verdict::no_oom, "The request fits on the device.");
      say("{} that the allocator cannot give back + a segment of {} is within {}.", kept_bytes(),
          segment_bytes_, *given);
    } else if (given) {
      compare(*given, with_sizes("The process could have {}.", *given));
    } else if (layout_.is_recorded && needed() <= layout_.reserved_bytes) {
      compare(
          layout_.reserved_bytes,
          with_sizes("The process could have at least the {} that it had reserved. This verdict "
                     "holds if the request failed; --capacity would tell whether it must.",
                     layout_.reserved_bytes));
      out_.capacity_bytes.reset();
    } else {
      conclude(Verdict::unknown, "The trace does not say how much memory the process could have.");
    }
    out_.reasons.emplace_back("The request is taken to be on the default stream.");
    const Bytes hole = largest_hole(true);
    if (hole < request_.request_bytes && request_.request_bytes - hole < hole / 200) {
      out_.reasons.push_back(fmt::format(
          "A free block of {} bytes misses it only just. A size from a message is rounded, so that "
          "may be no miss at all.",
          hole));
    }
  }

  void finish() {
    if (out_.verdict == Verdict::fragmentation && largest_hole(true) < request_.request_bytes &&
        largest_hole(false) >= request_.request_bytes) {
      out_.headline = "There was enough memory for the request, but it was set aside for others.";
      say("A free block of {} was kept for another stream, a private pool, or requests on the "
          "other "
          "side of 1 MiB.",
          largest_hole(false));
    }
    if (out_.verdict != Verdict::unknown) return;
    say("{} live + {} requested = {}. With less than that the verdict is capacity, and else "
        "fragmentation.",
        request_.live_bytes, request_.request_bytes, needed());
    out_.reasons.emplace_back(kAskForCapacity);
  }

 private:
  Bytes needed() const {
    return request_.live_bytes + std::min(request_.request_bytes, ~request_.live_bytes);
  }
  bool has_room(Bytes free_bytes) const { return free_bytes > segment_bytes_ + 2 * MiB; }

  template <class... Sizes>
  void say(const char* sentence, Sizes... sizes) {
    out_.reasons.push_back(with_sizes(sentence, sizes...));
  }

  void conclude(Verdict verdict, std::string headline) {
    out_.verdict = verdict;
    out_.headline = std::move(headline);
  }

  void compare(Bytes could_have, const std::string& source) {
    out_.capacity_bytes = could_have;
    out_.reasons.push_back(source);
    if (needed() > could_have) {
      conclude(Verdict::capacity,
               "The live blocks and the request did not fit, under any allocator.");
      say("{} live + {} requested = {}, which is {} too much.", request_.live_bytes,
          request_.request_bytes, needed(), needed() - could_have);
    } else {
      conclude(Verdict::fragmentation,
               "There was enough memory for the request, but not in one piece.");
      say("{} live + {} requested = {}, which leaves {} to spare.", request_.live_bytes,
          request_.request_bytes, needed(), could_have - needed());
    }
  }

  /// Says so if the recording contradicts the capacity that was given.
  void doubt(Bytes given) {
    if (!layout_.is_recorded) return;
    if (given < layout_.reserved_bytes) {
      say("The process had {} reserved, so it could in fact have more than that.",
          layout_.reserved_bytes);
    } else if (has_room(given - layout_.reserved_bytes)) {
      say("That much would have left room for the {} segment that the request needed, so the true "
          "limit was lower.",
          segment_bytes_);
    }
  }

  /// Of all, or of those that may serve the request.
  Bytes largest_hole(bool usable) const {
    const bool is_small = request_.request_bytes <= torch_rules::kSmallRequestBytes;
    Bytes largest = 0;
    for (const Layout::Segment& segment : layout_.segments) {
      const bool suits =
          segment.is_small == is_small && segment.pool == 0 && segment.stream == request_.stream;
      for (const Layout::Piece& piece : segment.pieces) {
        if (!piece.block && (suits || !usable)) largest = std::max(largest, piece.bytes);
      }
    }
    return layout_.is_recorded ? largest : 0;
  }

  /// What stays reserved when the cache is emptied.
  Bytes kept_bytes() const {
    Bytes kept = 0;
    for (const Layout::Segment& segment : layout_.segments) {
      for (const Layout::Piece& piece : segment.pieces) {
        kept += piece.block || segment.pool != 0 ? piece.bytes : stuck_bytes(segment, piece);
      }
    }
    return kept;
  }

  Explanation& out_;
  const Layout& layout_;
  const Explanation::Oom& request_;
  Bytes segment_bytes_ = 0;
};

}  // namespace

void judge_request(Explanation& explanation, std::optional<Bytes> capacity_bytes, bool has_failed) {
  Judge judge(explanation);
  has_failed ? judge.failed(capacity_bytes) : judge.supposed(capacity_bytes);
  judge.finish();
}

void judge_headroom(Explanation& explanation, std::optional<Bytes> capacity_bytes) {
  explanation.verdict = Verdict::no_oom;
  explanation.headline = "No request failed in this trace.";
  explanation.capacity_bytes = capacity_bytes;
  const Bytes peak = explanation.peak_live_bytes;
  std::vector<std::string>& reasons = explanation.reasons;
  if (!capacity_bytes) {
    reasons.push_back(with_sizes("At most {} was live at once.", peak));
  } else if (peak <= *capacity_bytes) {
    reasons.push_back(with_sizes("At most {} was live at once, which leaves {} of {}.", peak,
                                 *capacity_bytes - peak, *capacity_bytes));
  } else {
    reasons.push_back(with_sizes("At most {} was live at once, which is {} more than {}.", peak,
                                 peak - *capacity_bytes, *capacity_bytes));
  }
  reasons.emplace_back(
      "If the job died of an OOM all the same, pass --request SIZE with the size in its message, "
      "to "
      "judge that request against the final state.");
}

}  // namespace vmmref
