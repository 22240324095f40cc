// The end of a run: its figures, and the checks that need everything freed.
#include <algorithm>

#include "oracle/runner.h"

namespace vmmref {

void Runner::take_figures() {
  result_.peak_requested_bytes = requested_.peak;
  result_.driver_calls = mock_.calls();
  result_.faults_fired = mock_.faults_fired();
  result_.stats = checker_.shadow().stats;
  for (int device = 0; traits_.has_full_stats && device < config_.devices; ++device) {
    result_.stats.at(device) = *subject_->stats(device);
  }
}

void Runner::check_all_returned() {
  for (int device = 0; device < config_.devices; ++device) {
    maintain(op::Maintain::Action::trim, device);
    const Bytes held = mock_.ledger(device).held_bytes;
    require(held == 0 || mock_.is_lost(device) || !traits_.has_trim, Invariant::no_leak,
            "with everything freed and trimmed, device {} still holds {} bytes", device, held);
  }
}

void Runner::check_cycles() {
  // Pools of events and addresses may fill up at first. They must not go on growing.
  constexpr int kWarmUpCycles = 2;
  constexpr int kJudgedCycles = 3;
  for (int device = 0; device < config_.devices; ++device) {
    Ledger before = mock_.ledger(device);
    if (mock_.is_lost(device) || (before.address_bytes == 0 && before.events == 0)) continue;
    bool always_grew = true;
    for (int cycle = 0; cycle < kWarmUpCycles + kJudgedCycles && always_grew; ++cycle) {
      const BlockId id = ~BlockId{0};
      run(op::Alloc{id, std::min(1 * MiB, config_.capacity_bytes), device});
      run(op::Use{id, 1});
      free_by_id(id);
      maintain(op::Maintain::Action::trim, device);
      const Ledger after = mock_.ledger(device);
      always_grew = cycle < kWarmUpCycles || after.address_bytes > before.address_bytes ||
                    after.events > before.events;
      before = after;
    }
    require(
        !always_grew, Invariant::no_leak,
        "each cycle of allocate, free and trim takes more addresses or events: now {} bytes and {}",
        before.address_bytes, before.events);
  }
}

void Runner::close() {
  mock_.heal();
  prediction_.reset();
  for (int device = 0; device < config_.devices; ++device) run(op::Occupy{0, device});
  mock_.clock().run();
  std::vector<BlockId> ids;
  ids.reserve(blocks_.size());
  for (const auto& entry : blocks_) ids.push_back(entry.first);
  // The newest first, which suits a subject that frees last in, first out.
  std::sort(ids.rbegin(), ids.rend());
  for (const BlockId id : ids) free_by_id(id);
  on_oom_.clear();
  check_all_returned();

  // A lost device keeps its addresses, so not even the others are as good as new.
  for (int device = 0; device < config_.devices; ++device) {
    if (mock_.is_lost(device)) faulted_requests_.clear();
  }
  for (const op::Probe& request : std::exchange(faulted_requests_, {})) {
    if (!probe({request.bytes, Stream::legacy, request.device}).ok()) result_.unrecovered = request;
    check_all_returned();
  }
  check_cycles();

  for (int device = 0; mirror_ && device < config_.devices; ++device) {
    Bytes wrong = 0;
    if (devices_.at(device).opened) queue(driver_.take_wrong_bytes(device, wrong));
    require(wrong == 0, Invariant::contents, "{} bytes of live blocks changed on GPU {}", wrong,
            device);
  }
}

RunResult Runner::abandon() {
  take_figures();
  result_.calls = std::exchange(calls_, {});
  result_.violations = checker_.violations();
  return result_;
}

RunResult Runner::finish() {
  RunResult result = abandon();
  if (!result.violations.empty()) return result;
  guarded([&] { close(); });
  result.calls.insert(result.calls.end(), calls_.begin(), calls_.end());
  result.operations = result_.operations;
  result.unrecovered = result_.unrecovered;
  result.violations = checker_.violations();
  return result;
}

}  // namespace vmmref
