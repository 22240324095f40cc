// What follows a request that has failed: the count, and the checks from outside. These make calls
// of their own, since a subject's cache can be seen only by asking for it.
#include <algorithm>
#include <tuple>

#include "oracle/runner.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostFaultedRequests = 4;

/// The calls with which a subject could have come by a block that was not free before.
std::uint64_t calls_that_free_space(const CallCounts& counts) {
  return counts[Call::any] - counts[Call::query_event] - counts[Call::free_bytes] -
         counts[Call::open];
}

}  // namespace

void Runner::note_request(const op::Probe& asked, int pool, const Status& status,
                          const Before& before) {
  last_ = {status, asked.device, asked.bytes, last_.address};
  if (status.ok()) return;
  if (is_oom(status)) {
    ++result_.ooms;
    result_.oom_ops.push_back(op_index_);
    result_.last_oom = Remark{op_index_, status.message()};
    if (!result_.first_oom) result_.first_oom = result_.last_oom;
  }
  const bool faulted = mock_.faults_fired() != before.faults;
  const bool suspect = faulted || (before.faults != 0 && !traits_.config);
  const bool may_fit = traits_.config || asked.bytes <= config_.capacity_bytes;
  if (suspect && may_fit && faulted_requests_.size() < kMostFaultedRequests) {
    faulted_requests_.push_back(asked);
  }
  if (traits_.config || mock_.is_lost(asked.device) || options_.on_oom != OnOom::judge) return;

  const Request request{asked.bytes, stream(asked.device, asked.stream), asked.device};
  const bool moved = checker_.shadow().moves != before.moves;
  judge([&] { check_free_space(request, pool, moved, faulted); });
  if (faulted) return;
  judge([&] { check_no_cure(request, pool); });
  refused_ = request;
}

void Runner::check_no_cure(const Request& request, int pool) {
  require(!probe(request, pool).ok(), {Invariant::honest_oom, "retry"},
          "a request for {} bytes failed, and succeeded when it was simply made again",
          request.bytes);
  if (!traits_.abilities.trim) return;
  maintain(op::Maintain::Action::trim, request.device);
  require(!probe(request, pool).ok(), {Invariant::honest_oom, "trim"},
          "a request for {} bytes failed, and succeeded after a trim", request.bytes);
}

void Runner::check_free_space(const Request& request, int pool, bool moved, bool faulted) {
  const std::optional<FreeSpace> claimed = subject_->free_space(request.device);
  if (!claimed || checker_.shadow().books_excused) return;
  last_.free_space = claimed;
  const auto [total, largest] = *claimed;
  require(largest <= total, {Invariant::oom_report, "inconsistent"},
          "the largest free block is given as {} bytes, and all of them together as {}", largest,
          total);

  // Free blocks count whether they are backed or not, and addresses belong to no device.
  const Bytes live = checker_.shadow().stats.at(request.device).requested_bytes.current;
  Bytes room = 0;
  for (int device = 0; device < config_.devices; ++device)
    room += mock_.ledger(device).address_bytes;
  room += mock_.ledger(request.device).charged_bytes;
  require(total <= room - std::min(room, live), {Invariant::oom_report, "overstated"},
          "{} bytes are given as free, with {} live in at most {}", total, live, room);

  // A report may leave out a pool for small blocks, which could serve a small request.
  if (!moved && largest < MockDriver::kGranularityBytes) return;
  Owned block{.name = "probe", .request = request, .grant = {}, .pool = pool};
  block.request.bytes = largest + 1;
  const auto aid = [&] {
    return std::tuple(checker_.shadow().moves, mock_.calls(Call::map), mock_.calls(Call::free),
                      mock_.ledger(request.device).held_bytes);
  };
  const auto aid_before = aid();
  const std::uint64_t calls = calls_that_free_space(mock_.call_counts());
  if (!allocate(block, false).ok()) return;
  // A request that has compacted has waited for everything, so only new memory or a move can help.
  const bool was_free = (moved && !faulted && aid() == aid_before) ||
                        calls_that_free_space(mock_.call_counts()) == calls;
  free(block);
  require(!was_free, {Invariant::oom_report, "understated"},
          "after a request failed, the largest free block is given as {} bytes, but a larger one "
          "was there for the asking",
          largest);
}

}  // namespace vmmref
