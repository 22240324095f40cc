#include "explain/cause/verdict.h"

#include <algorithm>
#include <map>

#include "explain/cause/causes.h"
#include "explain/layout.h"
#include "vmmref/allocator.h"

namespace vmmref {
namespace {

constexpr const char* kNoCapacity =
    "The trace does not say how much memory the process could have.";

/// Which kind of free block this is, to a request on that stream and in that pool.
using Home = std::pair<StreamId, PoolId>;
Bytes& account_for(Home home, Home request, Books& books) {
  if (home.second != request.second) return books.private_pools;
  return home.first != request.first ? books.other_streams : books.holes;
}

void enter_layout(const Layout& layout, Home request, Books& books) {
  books.live = layout.live_bytes;
  if (!layout.is_recorded) return;
  books.knows_cache = true;
  books.largest_free = layout.largest_free_bytes;
  for (const Layout::Segment& segment : layout.segments) {
    for (const Layout::Piece& piece : segment.pieces) {
      if (!piece.block) account_for({segment.stream, segment.pool}, request, books) += piece.bytes;
    }
  }
  books.rounding = layout.reserved_bytes - books.reserved();
}

/// With no segments to look at, each stream and pool is taken to keep the most that it ever had.
OomCause likely_waste(const Trace& trace, std::size_t end, Home request) {
  std::map<Home, Gauge> held;
  const auto count = [&](BlockId id, bool is_alloc) {
    const Trace::Block& block = trace.blocks[id];
    Gauge& gauge = held[{block.stream, block.pool}];
    is_alloc ? gauge.add(block.bytes) : void(gauge.current -= block.bytes);
  };
  for (BlockId id = 0; id < trace.initial_blocks; ++id) count(id, true);
  for (const auto& [kind, index] : std::span(trace.events).first(end)) {
    if (kind == Trace::Event::Kind::alloc || kind == Trace::Event::Kind::free)
      count(index, kind == Trace::Event::Kind::alloc);
  }
  Books kept;
  for (const auto& [home, gauge] : held)
    account_for(home, request, kept) += gauge.peak - gauge.current;
  const Bytes most = std::max({kept.holes, kept.other_streams, kept.private_pools});
  if (most == 0) return trace.initial_blocks == 0 ? OomCause::rounding : OomCause::holes;
  if (most == kept.holes) return OomCause::holes;
  return most == kept.private_pools ? OomCause::private_pool : OomCause::other_stream;
}

class Judge {
 public:
  Judge(const Trace& trace, Explanation& explanation)
      : trace_(trace),
        rules_(trace.torch_rules),
        out_(explanation),
        books_(explanation.books),
        layout_(explanation.layout),
        request_(explanation.request.value()),
        home_(request_.stream, pool_of_request(trace, layout_, request_.event)) {
    const auto is_expandable = [](const Layout::Segment& each) { return each.page_bytes != 0; };
    segment_bytes_ = rules_.segment_for(std::min(request_.request_bytes, kLargestSize),
                                        std::ranges::any_of(layout_.segments, is_expandable));
    enter_layout(layout_, home_, books_);
    books_.free = request_.device_free_bytes;
    if (books_.free) books_.free = std::min(*books_.free, kLargestSize);
    if (!books_.whole) books_.whole = trace.device_bytes;
    if (const auto reserved = trace.failures.back().reserved_bytes) {
      books_.knows_cache = true;
      books_.holes = *reserved - std::min(*reserved, request_.live_bytes);
    }
  }

  void failed(std::optional<Bytes> given) {
    const Bytes reserved = books_.reserved();
    if (given) {
      as_given(*given);
    } else if (!books_.knows_cache || !books_.free) {
      within_bounds();
    } else if (books_.limit && *books_.limit < reserved + *books_.free) {
      say("The process could have {}, the limit in its message.", *books_.limit);
      compare(std::max(*books_.limit, reserved));
    } else if (rules_.memory_fraction && under_fraction(*rules_.memory_fraction, *books_.free)) {
      return;
    } else if (has_room(*books_.free)) {
      say("The device had {} free, and the request needed a segment of only {}.", *books_.free,
          segment_bytes_);
      undecided("A limit was in force that the snapshot does not record.", OomCause::limit);
      clues_.had_room = true;
    } else {
      say("The process could have {}: {} reserved + {} free on the device.",
          reserved + *books_.free, reserved, *books_.free);
      compare(reserved + *books_.free);
    }
  }

  void supposed(std::optional<Bytes> given) {
    out_.capacity_bytes = given;
    const bool exceeds = given && needed() > *given;
    const Bytes hole = largest_hole(home_);
    out_.verdict = Verdict::no_oom;
    if (!exceeds && hole >= request_.request_bytes) {
      out_.headline = "The request fits in a free block of the cache.";
    } else if (!exceeds && given && kept_bytes() + segment_bytes_ <= *given) {
      out_.headline = "The request fits on the device.";
      say("{} that the allocator cannot give back + a segment of {} is within {}.", kept_bytes(),
          segment_bytes_, *given);
    } else if (given) {
      say("The process could have {}.", *given);
      compare_with_capacity(*given, clues_, out_);
    } else {
      within_bounds();
      if (out_.verdict == Verdict::fragmentation)
        say("This verdict holds if the request failed; --capacity would tell whether it must.");
    }
    say("The request is taken to be on the default stream.");
    const bool is_segment = request_.request_bytes == TorchRules::kSmallSegmentBytes ||
                            request_.request_bytes == rules_.large_segment_bytes;
    if (trace_.torch_settings && out_.verdict == Verdict::no_oom && is_segment) {
      say("If this size is from PyTorch's message, it is that of a segment, and the request was "
          "smaller. Give explain the message itself.");
    }
    if (hole < request_.request_bytes && request_.request_bytes - hole < hole / 200) {
      out_.reasons.push_back(fmt::format(
          "A free block of {} bytes misses it only just. A size from a message is rounded, so that "
          "may be no miss at all.",
          hole));
    }
  }

  void finish() {
    if (out_.verdict == Verdict::fragmentation) look_for_proof();
    name_causes(clues_, out_);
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

  void undecided(const char* headline, std::optional<OomCause> cause = {}) {
    out_.verdict = Verdict::unknown;
    out_.headline = headline;
    clues_.proved = cause;
    say("{} live + {} requested = {}. With less than that the verdict is capacity, and else "
        "fragmentation.",
        request_.live_bytes, request_.request_bytes, needed());
    say("Pass --capacity SIZE with the most that the process could have: the device's memory less "
        "what others use, or the limit that was set. Or name the job's log too.");
  }

  /// The file has the request as it was rounded.
  void compare(Bytes could_have) {
    const Bytes least = rules_.least_rounded_to(request_.request_bytes);
    if (needed() <= could_have || needed() - (request_.request_bytes - least) > could_have)
      return compare_with_capacity(could_have, clues_, out_);
    out_.capacity_bytes = could_have;
    out_.verdict = Verdict::unknown;
    out_.headline =
        "The request did not fit once it was rounded up, and may have fitted as it was.";
    clues_.proved = OomCause::rounding;
    say("roundup_power2_divisions makes {} of any request above {}, and the file has only that. "
        "There was room for {}.",
        request_.request_bytes, least, could_have - request_.live_bytes);
  }

  void as_given(Bytes given) {
    const Bytes reserved = books_.reserved();
    say("The process could have {}, as given.", given);
    if (books_.knows_cache && given < reserved) {
      say("It had {} reserved. Either it could have more, or some of that was unmapped behind the "
          "allocator's back, as when an engine sleeps.",
          reserved);
      if (needed() > given) {
        out_.verdict = Verdict::unknown;
        out_.headline = "The trace contradicts the capacity that was given.";
        return say(
            "Without --capacity it is judged by what the device had free, if that is recorded.");
      }
    } else if (books_.knows_cache && has_room(given - reserved)) {
      say("That much would have left room for the {} segment that the request needed, so the true "
          "limit was lower.",
          segment_bytes_);
    } else if (books_.free && has_room(*books_.free)) {
      books_.limit = given;
    }
    compare(given);
  }

  /// It could have at least what it had, and at most the device.
  void within_bounds() {
    if (books_.knows_cache && needed() <= books_.reserved()) {
      say("The process could have at least the {} that it had reserved.", books_.reserved());
      compare_with_capacity(books_.reserved(), clues_, out_);
    } else if (books_.whole && needed() > *books_.whole) {
      say("The process could have at most the device's {}.", *books_.whole);
      compare_with_capacity(*books_.whole, clues_, out_);
    } else {
      undecided(kNoCapacity);
    }
    out_.capacity_bytes.reset();
  }

  /// The snapshot has the fraction, but not the size of the device. False if the limit played no
  /// part.
  bool under_fraction(double fraction, Bytes free_bytes) {
    const Bytes reserved = books_.reserved(), seen = reserved + free_bytes;
    const auto share = [&](Bytes bytes) {
      return static_cast<Bytes>(fraction * static_cast<double>(bytes));
    };
    // A context takes a little of the device, and other processes may take any amount.
    const Bytes if_alone = share(seen + seen / 32);
    if (if_alone < reserved && !has_room(free_bytes)) return false;
    const Bytes least = std::max(reserved, share(seen));
    const Bytes most = has_room(free_bytes) ? reserved + segment_bytes_ - 1 : seen;
    books_.limit = least;
    out_.reasons.push_back(
        fmt::format("With per_process_memory_fraction:{} the process could have about {}, if no "
                    "other was on the device.",
                    fraction, rounded_size_text(least)));
    if (needed() <= least || needed() > most || (if_alone >= reserved && needed() > if_alone)) {
      compare(least);
    } else {
      undecided("The request passed the limit that was set, whose size the snapshot does not give.",
                OomCause::limit);
    }
    return true;
  }

  void look_for_proof() {
    const Bytes request = request_.request_bytes;
    const Bytes left = out_.capacity_bytes.value_or(0) -
                       std::min(out_.capacity_bytes.value_or(0), books_.reserved());
    if (!layout_.is_recorded) {
      clues_.proved = likely_waste(trace_, request_.event, home_);
      return say(
          "The trace has no segments, so the cause is inferred from what was freed, and where.");
    }
    if (left >= request && left < segment_bytes_)
      clues_.segment_excess_bytes = segment_bytes_ - request;
    for (const Layout::Segment& segment : layout_.segments) {
      const Home home{segment.stream, segment.pool};
      if (home == home_ || clues_.proved == OomCause::private_pool ||
          largest_hole_in(segment) < request)
        continue;
      clues_.proved = home.second != home_.second ? OomCause::private_pool : OomCause::other_stream;
    }
    if (home_.second != 0) say("The request was made in a private pool.");
  }

  /// Of those on the request's side of 1 MiB.
  Bytes largest_hole_in(const Layout::Segment& segment) const {
    Bytes largest = 0;
    for (const Layout::Piece& piece : segment.pieces)
      largest = std::max(largest, piece.block ? 0 : piece.bytes);
    return segment.is_small == (request_.request_bytes <= TorchRules::kSmallRequestBytes) ? largest
                                                                                          : 0;
  }
  Bytes largest_hole(Home home) const {
    Bytes largest = 0;
    for (const Layout::Segment& segment : layout_.segments) {
      if (Home{segment.stream, segment.pool} == home)
        largest = std::max(largest, largest_hole_in(segment));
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

  const Trace& trace_;
  const TorchRules& rules_;
  Explanation& out_;
  Books& books_;
  const Layout& layout_;
  const Explanation::Oom& request_;
  const Home home_;
  Bytes segment_bytes_ = 0;
  Clues clues_;
};

}  // namespace

void judge_request(const Trace& trace, Explanation& explanation,
                   std::optional<Bytes> capacity_bytes, bool has_failed) {
  Judge judge(trace, explanation);
  has_failed ? judge.failed(capacity_bytes) : judge.supposed(capacity_bytes);
  judge.finish();
}

void judge_headroom(Explanation& explanation, std::optional<Bytes> capacity_bytes) {
  enter_layout(explanation.layout, {}, explanation.books);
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
      "If the job died of an OOM all the same, give explain its log. Or pass --request SIZE with "
      "the size of the tensor, to judge that request against the final state.");
}

}  // namespace vmmref
