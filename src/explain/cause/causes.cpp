#include "explain/cause/causes.h"

#include <algorithm>
#include <numeric>

namespace vmmref {
namespace {

/// A cause, and the bytes that the request could have had without it.
struct Weighed {
  OomCause cause;
  Bytes bytes = 0;
  std::string reason{};
};

Bytes weight_of(const std::vector<Weighed>& all) {
  return std::accumulate(all.begin(), all.end(), Bytes{0},
                         [](Bytes sum, const Weighed& each) { return sum + each.bytes; });
}

/// What is not the allocator's, as far as it is more than any job has.
void add_neighbours(const Books& books, std::vector<Weighed>& all) {
  const Bytes whole = books.whole.value_or(0);
  const auto beyond_context = [&](Bytes bytes, Bytes context_bytes) {
    return bytes < whole / 20 ? 0 : bytes - std::min({bytes, context_bytes, whole / 6});
  };
  all.push_back({OomCause::other_process, books.others() < whole / 50 ? 0 : books.others(),
                 with_sizes("Other processes held {} of the device.", books.others())});
  all.push_back(
      {OomCause::outside_allocator, beyond_context(books.outside(), GiB),
       with_sizes("{} of the process was not the allocator's: the context, libraries such "
                  "as NCCL, or a second framework.",
                  books.outside())});
  // Versions whose message does not tell the two apart have larger contexts too.
  const Bytes either =
      books.knows_cache && books.free ? beyond_context(books.rest(), 3 * GiB / 2) : 0;
  all.push_back(
      {OomCause::other_process, either,
       with_sizes("{} of the device was held by other processes, or by this one outside the "
                  "allocator. The figures do not say which.",
                  books.rest())});
  all.push_back({OomCause::outside_allocator, either});
}

/// What the job could have had, but for a limit, its neighbours or a leak.
std::vector<Weighed> circumstances(const Clues& clues, const Explanation& of) {
  const Books& books = of.books;
  std::vector<Weighed> all;
  const Bytes obtainable = books.free ? books.reserved() + *books.free : books.whole.value_or(0);
  if (books.limit && *books.limit < obtainable) {
    all.push_back({OomCause::limit, obtainable - *books.limit,
                   with_sizes("Without its limit of {} the process could have had {}.",
                              *books.limit, obtainable)});
  } else if (!clues.had_room) {
    add_neighbours(books, all);
  }
  Bytes grown = 0, each_step = 0;
  for (const Explanation::Growth& growth : of.growth) {
    grown += growth.bytes;
    each_step += growth.bytes_per_step;
  }
  if (grown >= std::max(books.live.value_or(0) / 20, books.reserved() / 50)) {
    all.push_back(
        {OomCause::growth, grown,
         with_sizes("The job keeps {} more at each step, and {} by now.", each_step, grown)});
  }
  std::erase_if(all, [](const Weighed& each) { return each.bytes == 0; });
  return all;
}

/// What the allocator held and did not use: at least one, the most first.
std::vector<Weighed> waste(const Clues& clues, const Books& books) {
  std::vector<Weighed> all{
      {OomCause::holes, books.holes,
       with_sizes("{} was free in the cache, in pieces that could not serve it.", books.holes)},
      {OomCause::other_stream, books.other_streams,
       with_sizes("{} was free in the cache, but kept for another stream.", books.other_streams)},
      {OomCause::private_pool, books.private_pools,
       with_sizes(
           "{} was free in the cache, but in another pool than the request's. A CUDA graph or a "
           "MemPool has a private one.",
           books.private_pools)},
      {OomCause::rounding, books.rounding + clues.segment_excess_bytes,
       clues.segment_excess_bytes > books.rounding
           ? with_sizes("The device had room for the request, but its segment is {} larger.",
                        clues.segment_excess_bytes)
           : with_sizes("The live blocks were given {} more than they asked for.",
                        books.rounding)}};
  const Bytes total = weight_of(all);
  for (Weighed& each : all) {
    if (each.bytes == 0) each.reason.clear();
    if (each.cause == clues.proved) each.bytes = total + 1;
  }
  std::ranges::stable_sort(all, std::greater{}, &Weighed::bytes);
  while (all.size() > 1 && all.back().bytes <= total / 5) all.pop_back();
  return all;
}

const char* obstacle(OomCause cause) {
  if (cause == OomCause::other_stream) return "it was kept for another stream";
  if (cause == OomCause::private_pool) return "it was in another pool";
  return cause == OomCause::rounding ? "rounding took it" : "not in one piece";
}

bool is_foreign(OomCause cause) {
  return cause == OomCause::other_process || cause == OomCause::outside_allocator;
}

/// For a main cause that the verdict does not suggest.
const char* lead(OomCause cause) {
  if (cause == OomCause::growth) return "The job kept more at each step, until it ran out. ";
  if (cause == OomCause::limit) return "The process reached its limit. ";
  return is_foreign(cause) ? "Much of the device was not the allocator's. " : "";
}

}  // namespace

void compare_with_capacity(Bytes could_have, Clues& clues, Explanation& out) {
  const Bytes live = out.request.value().live_bytes, request = out.request.value().request_bytes;
  const Bytes needed = live + std::min(request, ~live);
  out.capacity_bytes = could_have;
  out.verdict = needed > could_have ? Verdict::capacity : Verdict::fragmentation;
  if (needed > could_have) {
    clues.lacking_bytes = needed - could_have;
    out.headline = "The live blocks and the request did not fit, under any allocator.";
  }
  out.reasons.push_back(with_sizes(
      needed > could_have ? "{} live + {} requested = {}, which is {} too much."
                          : "{} live + {} requested = {}, which leaves {} to spare.",
      live, request, needed, std::max(needed, could_have) - std::min(needed, could_have)));
}

void name_causes(const Clues& clues, Explanation& out) {
  if (out.verdict == Verdict::no_oom) return;
  std::vector<Weighed> all = circumstances(clues, out);
  constexpr Bytes kFirst = ~Bytes{0};
  if (out.verdict == Verdict::fragmentation) {
    const std::vector<Weighed> wasted = waste(clues, out.books);
    out.headline =
        fmt::format("There was enough memory for the request, but {}.", obstacle(wasted[0].cause));
    all.insert(all.begin(), wasted.begin(), wasted.end());
  } else if (out.verdict == Verdict::capacity &&
             (all.empty() || weight_of(all) < clues.lacking_bytes)) {
    std::erase_if(
        all, [&](const Weighed& each) { return each.bytes < out.capacity_bytes.value_or(0) / 10; });
    all.push_back({OomCause::too_large, kFirst});
  } else if (out.verdict == Verdict::capacity &&
             weight_of(all) < out.capacity_bytes.value_or(0) / 10 &&
             std::ranges::all_of(all, is_foreign, &Weighed::cause)) {
    all.push_back({OomCause::too_large, kFirst});
  } else if (out.verdict == Verdict::unknown && clues.proved) {
    all.push_back({*clues.proved, kFirst});
  }
  std::ranges::stable_sort(all, std::greater{}, &Weighed::bytes);
  if (out.verdict != Verdict::unknown) out.headline.insert(0, lead(all[0].cause));
  for (Weighed& each : all) {
    if (std::ranges::count(out.causes, each.cause) == 0) out.causes.push_back(each.cause);
    if (!each.reason.empty()) out.reasons.push_back(std::move(each.reason));
  }
}

}  // namespace vmmref
