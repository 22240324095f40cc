#include "explain/oom_shrinker.h"

#include <algorithm>
#include <set>

#include "explain/placement.h"
#include "oracle/search/shrinker.h"
#include "program/live_blocks.h"
#include "program/operations.h"
#include "trace/torch/torch_rules.h"

namespace vmmref {
namespace {

/// While the result is longer than this, the subject need waste less than it did.
constexpr std::size_t kShortEnough = 16;

const RunOptions kToFirstOom{.thorough = false,
                             .close = false,
                             .stop_at_oom = true,
                             .reuse_process = true,
                             .checked_ops = SIZE_MAX};

/// Whether a trace could hold it. Ballast can be worked out only for those.
bool is_plain(const Op& op) {
  const auto* free = std::get_if<op::Free>(&op);
  const auto* maintain = std::get_if<op::Maintain>(&op);
  return std::holds_alternative<op::Alloc>(op) || std::holds_alternative<op::Probe>(op) ||
         (free != nullptr && free->when == op::Free::When::now) ||
         (maintain != nullptr && maintain->action == op::Maintain::Action::trim);
}

/// Tells why a subject runs out at a program's last request, by taking a cause away and running it.
class CauseKeeper {
 public:
  /// Keeps `cause`, or else whichever the program proves to have.
  CauseKeeper(const Program& whole, std::optional<OomCause> cause, const Executor& subject)
      : subject_(subject) {
    for (const OomCause each :
         {OomCause::private_pool, OomCause::other_stream, OomCause::rounding, OomCause::holes}) {
      if (cause.value_or(each) == each && !proved_ && is_due_to(each, whole)) proved_ = each;
    }
    // The small program can at least have what the cause needs.
    if (!proved_ && cause && changed(*cause, whole).ops != whole.ops && cause != OomCause::rounding)
      needed_ = cause;
  }

  bool is_kept(const Program& program) const {
    return proved_ ? is_due_to(*proved_, program)
                   : !needed_ || changed(*needed_, program).ops != program.ops;
  }

 private:
  /// With one pool, or one stream, or else without the blocks that are freed.
  static Program changed(OomCause cause, Program program) {
    std::set<BlockId> freed;
    for (Op& op : program.ops) {
      const auto unify = [&](auto* request) {
        if (request != nullptr && cause == OomCause::private_pool) request->pool = 0;
        if (request != nullptr && cause == OomCause::other_stream) request->stream = 0;
      };
      unify(std::get_if<op::Alloc>(&op));
      unify(std::get_if<op::Probe>(&op));
      if (const auto* free = std::get_if<op::Free>(&op)) freed.insert(free->block);
    }
    if (cause == OomCause::private_pool || cause == OomCause::other_stream) return program;
    std::erase_if(program.ops, [&](const Op& op) {
      const auto* alloc = std::get_if<op::Alloc>(&op);
      return std::holds_alternative<op::Free>(op) ||
             (alloc != nullptr && freed.contains(alloc->block));
    });
    return program;
  }

  bool is_due_to(OomCause cause, const Program& program) const {
    const auto fails = [&](const Program& other) {
      return other.ops == program.ops || subject_(other, kToFirstOom).ooms != 0;
    };
    if (cause == OomCause::private_pool || cause == OomCause::other_stream)
      return !fails(changed(cause, program));
    const Program unified =
        changed(OomCause::private_pool, changed(OomCause::other_stream, program));
    return fails(unified) && fails(changed(cause, unified)) == (cause == OomCause::rounding);
  }

  const Executor& subject_;
  std::optional<OomCause> proved_, needed_;
};

class OomShrinker {
 public:
  OomShrinker(Program whole, std::optional<OomCause> cause, const Executor& subject,
              const std::function<bool()>& keep_going)
      : best_(std::move(whole)),
        request_(best_.ops.back()),
        capacity_(capacity_of(best_)),
        cause_(best_, cause, subject),
        subject_(subject),
        keep_going_(keep_going) {}

  Program run() {
    Program body = best_;
    body.ops.pop_back();
    body.capacity_bytes = capacity_;
    // A subject that need waste next to nothing would end up showing only how it rounds.
    const Bytes spare =
        capacity_ - std::min(capacity_, last_need(place_all(best_, kSmallestPageBytes)));
    for (spare_ = spare / 2; keep_going_(); spare_ = spare_ / 2 / MiB * MiB) {
      body = shrink(
          body, [&](const Program& candidate) { return shows_it(candidate); }, keep_going_);
      // Where nothing is freed, rounding is all that there is to show.
      const bool only_fills = std::ranges::all_of(
          body.ops, [](const Op& op) { return std::holds_alternative<op::Alloc>(op); });
      if (body.ops.size() <= (only_fills ? 2 : kShortEnough) || spare_ == 0) break;
    }
    return best_;
  }

 private:
  /// What is live once the last request has been served.
  Bytes last_need(const Placement& placement) const {
    const auto* probe = std::get_if<op::Probe>(&request_);
    Bytes bytes = probe != nullptr ? probe->bytes : 0;
    for (const auto& [block, span] : placement.live) bytes += span.size();
    return bytes;
  }

  bool shows_it(const Program& body) {
    if (body.config != best_.config || body.capacity_bytes != capacity_) return false;
    Program program = body;
    program.ops.push_back(request_);
    const Placement placement = place_all(program, kSmallestPageBytes);
    const Bytes needed = std::max(placement.floor_bytes, last_need(placement) + spare_);
    Bytes ballast =
        (capacity_ - std::min(capacity_, needed)) / kSmallestPageBytes * kSmallestPageBytes;
    // PyTorch would give so little a larger segment, and run out too early.
    if (!best_.config.empty() && ballast < TorchRules::kSharingRequestBytes) ballast = 0;
    if (ballast != 0) program.ops.insert(program.ops.begin(), op::Alloc{~BlockId{0} - 1, ballast});
    if (auto* alloc = std::get_if<op::Alloc>(&program.ops.back())) alloc->block = ~BlockId{0};
    program = normalized(program);

    const RunResult run = subject_(program, kToFirstOom);
    if (run.oom_ops != std::vector{program.ops.size() - 1}) return false;
    if (!reference_serves(program, capacity_, kSmallestPageBytes) || !cause_.is_kept(program))
      return false;
    best_ = std::move(program);
    if (ballast != 0) best_.names = {"ballast"};
    return true;
  }

  Program best_;
  const Op request_;
  const Bytes capacity_;
  /// What the reference must have left over at the last request.
  Bytes spare_ = 0;
  const CauseKeeper cause_;
  const Executor& subject_;
  const std::function<bool()>& keep_going_;
};

}  // namespace

std::optional<Program> shrink_avoidable_oom(const Program& program, const Executor& subject,
                                            const std::function<bool()>& keep_going,
                                            std::optional<OomCause> cause) {
  const RunOptions quick{.thorough = false, .close = false};
  Program own = program;
  own.config.clear();
  const RunResult theirs = subject(program, quick);
  const RunResult ours = run_program(own, quick);
  const std::vector<std::size_t> avoidable = avoidable_ooms(theirs, ours);
  if (avoidable.empty()) return std::nullopt;

  // Up to the first such request, without the earlier ones that nobody can serve.
  Program whole = program;
  whole.ops.clear();
  for (std::size_t i = 0; i <= avoidable.front(); ++i) {
    const bool is_lost = std::binary_search(ours.oom_ops.begin(), ours.oom_ops.end(), i);
    if (!is_lost && !std::holds_alternative<op::Expect>(program.ops[i]))
      whole.ops.push_back(program.ops[i]);
  }
  whole = normalized(whole);
  std::erase(whole.ops, Op{op::Maintain{op::Maintain::Action::reset_peaks}});
  if (whole.driver.descending_addresses) {
    Program upwards = whole;
    upwards.driver.descending_addresses = false;
    if (subject(upwards, quick).oom_ops == std::vector{whole.ops.size() - 1}) whole = upwards;
  }
  if (device_count(whole) == 1 && whole.driver == MockConfig{} &&
      std::all_of(whole.ops.begin(), whole.ops.end(), is_plain)) {
    return OomShrinker(std::move(whole), cause, subject, keep_going).run();
  }
  const CauseKeeper keeper(whole, cause, subject);
  return shrink(
      whole,
      [&](const Program& candidate) {
        if (candidate.config != whole.config || candidate.capacity_bytes != whole.capacity_bytes)
          return false;
        own = candidate;
        own.config.clear();
        return subject(candidate, quick).oom_ops == std::vector{candidate.ops.size() - 1} &&
               run_program(own, quick).ooms == 0 && keeper.is_kept(candidate);
      },
      keep_going);
}

}  // namespace vmmref
