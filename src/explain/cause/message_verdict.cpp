// The verdict from a message alone. Its figures are rounded, so each sum is a range.
#include <algorithm>

#include "explain/cause/causes.h"
#include "explain/cause/verdict.h"

namespace vmmref {
namespace {

using Source = OomMessage::Source;

struct Range {
  /// No device has more.
  Bytes least = 0, most = kMaxTraceLiveBytes;
};

std::optional<Figure> live_in(const OomMessage& message) {
  if (!message.allocated) return std::nullopt;
  return *message.allocated - message.private_pools.value_or(Figure{});
}

/// PyTorch names the segment that it wanted.
Range request_behind(const OomMessage& message, Figure named) {
  if (message.source != Source::torch) return {named.least(), named.most()};
  if (named.bytes == TorchRules::kSmallSegmentBytes) return {1, TorchRules::kSmallRequestBytes};
  if (named.bytes == TorchRules{}.large_segment_bytes)
    return {TorchRules::kSmallRequestBytes + 1, named.bytes};
  return {(named - Figure{TorchRules::kSmallSegmentBytes}).least(), named.most()};
}

/// What the process could have besides its live blocks.
Range room_in(const OomMessage& message, std::optional<Figure> limit) {
  const Figure none{}, live = live_in(message).value_or(none);
  const Figure unused = message.cached.value_or(none) + message.private_pools.value_or(none);
  const Figure known = unused + message.free.value_or(none);
  Range room{known.least()};
  if (message.cached && message.free) {
    room.most = known.most();
  } else if (message.total) {
    room.most = (*message.total - live).most();
  }
  if (!limit) return room;
  const Figure allowed = *limit - live;
  return {std::min(room.least, std::max(allowed.least(), unused.least())),
          std::min(room.most, allowed.most())};
}

void undecided(const OomMessage& message, bool had_room, Explanation& out) {
  out.verdict = Verdict::unknown;
  if (had_room) {
    out.headline = "The device had room, so a limit or the driver refused the request.";
  } else if (message.source == Source::cuda) {
    out.headline = "A call outside the allocator ran out of memory, and gives no figures.";
  } else if (message.source == Source::torch_summary) {
    out.headline = "This is a summary of memory, and does not say what was asked for.";
  } else if (message.request && message.cached && message.free) {
    out.headline = "It is too close to tell from the rounded figures of a message.";
  } else {
    out.headline = fmt::format("The message does not say {}.",
                               !message.request ? "what was asked for"
                               : message.cached ? "what was free on the device"
                                                : "how much was free in the allocator's cache");
  }
  if (message.request && message.free) {
    out.reasons.push_back(with_sizes("It asked for {}, with {} free on the device.",
                                     message.request->bytes, message.free->bytes));
  } else if (message.request) {
    out.reasons.push_back(with_sizes("It asked for {}.", message.request->bytes));
  }
}

}  // namespace

Books books_of(const OomMessage& message) {
  const auto bytes = [](std::optional<Figure> figure) {
    return figure ? std::optional(figure->bytes) : std::nullopt;
  };
  Books books{.live = bytes(live_in(message)),
              .knows_cache = message.cached && message.allocated,
              .holes = bytes(message.cached).value_or(0),
              .private_pools = bytes(message.private_pools).value_or(0),
              .largest_free = bytes(message.largest_free),
              .free = bytes(message.free),
              .whole = bytes(message.total),
              .process = bytes(message.own_process),
              .limit = bytes(message.limit)};
  // In a container PyTorch does not know its own number. It is the least that holds what it
  // reserved.
  const Figure reserved = message.allocated.value_or(Figure{}) + message.cached.value_or(Figure{});
  for (const Figure each : message.own_process ? std::vector<Figure>{} : message.processes) {
    if (each.most() >= reserved.least())
      books.process = std::min(books.process.value_or(each.bytes), each.bytes);
  }
  if (books.whole) books.whole = std::max(*books.whole, books.reserved() + books.free.value_or(0));
  return books;
}

void judge_message(const OomMessage& message, Explanation& out, std::optional<Bytes> given,
                   bool is_exact) {
  const Books& books = out.books = books_of(message);
  const Explanation::Oom& oom = out.request.value();
  const std::optional<Figure> limit = given ? Figure{*given} : message.limit;
  const Range request = is_exact          ? Range{oom.request_bytes, oom.request_bytes}
                        : message.request ? request_behind(message, *message.request)
                                          : Range{0, ~Bytes{0}};
  const Range room = given && message.allocated ? Range{(*limit - *live_in(message)).least(),
                                                        (*limit - *live_in(message)).most()}
                                                : room_in(message, limit);
  const Bytes segment = message.request.value_or(Figure{oom.request_bytes}).most();
  Clues clues{.had_room =
                  oom.knows_request && message.free && message.free->least() > segment + 2 * MiB};
  const bool fits = request.most <= room.least;
  const bool is_whole = message.cached && message.free && message.allocated;
  const Bytes obtainable = books.reserved() + books.free.value_or(0);
  const bool is_limited = limit && (given || !is_whole || limit->bytes < obtainable);
  if (is_whole || given) out.capacity_bytes = is_limited ? limit->bytes : obtainable;
  // BFC has all that it may have from the start, unless it is told to grow.
  if (message.source == Source::bfc && !given && books.knows_cache && books.rest() == 0)
    out.capacity_bytes = books.whole;

  if ((clues.had_room && !is_limited) || (!fits && request.least <= room.most)) {
    if (clues.had_room && !is_limited) out.capacity_bytes.reset();
    undecided(message, clues.had_room && !is_limited, out);
    return name_causes(clues, out);
  }
  const Bytes live = books.live.value_or(0);
  out.verdict = fits ? Verdict::fragmentation : Verdict::capacity;
  out.headline = "The live blocks and the request did not fit, under any allocator.";
  const Bytes spare = out.capacity_bytes ? *out.capacity_bytes - std::min(*out.capacity_bytes, live)
                      : fits             ? room.least
                                         : room.most;
  // The figure that was printed, unless it is that of a much larger segment.
  const bool is_shared = request.most < oom.request_bytes || request.least < oom.request_bytes / 10;
  const Bytes asked = !is_shared ? oom.request_bytes : fits ? request.most : request.least;
  if (is_limited) {
    out.reasons.push_back(
        with_sizes(given ? "The process could have {}, as given." : "The process was allowed {}.",
                   limit->bytes));
  } else if (is_whole) {
    out.reasons.push_back(
        with_sizes("The process could have {}: {} reserved + {} free on the device.", obtainable,
                   books.reserved(), *books.free));
  }
  if (is_shared) {
    out.reasons.push_back(
        with_sizes("The message names a segment of {}. The request itself had from {} to {}.",
                   oom.request_bytes, request.least, request.most));
  }
  clues.lacking_bytes = fits ? 0 : asked - std::min(asked, spare);
  out.reasons.push_back(
      fmt::format("Besides the live blocks there was room for {}{}, so the request {} {} {}.",
                  out.capacity_bytes ? ""
                  : fits             ? "at least "
                                     : "at most ",
                  rounded_size_text(spare), fits ? "left" : "was",
                  rounded_size_text(fits ? spare - std::min(spare, asked) : clues.lacking_bytes),
                  fits ? "to spare" : "short"));
  if (books.free >= asked) clues.segment_excess_bytes = segment - std::min(segment, asked);
  name_causes(clues, out);
  if (fits && message.source == Source::torch &&
      std::ranges::count(out.causes, OomCause::holes) != 0)
    out.reasons.emplace_back(
        "A message does not show whether those pieces belonged to other streams.");
}

}  // namespace vmmref
