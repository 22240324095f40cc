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
  }
  if (!traits_.abilities.trim || checker_.shadow().books_excused) return;
  for (int device = 0; device < config_.devices; ++device) {
    const Bytes held = mock_.ledger(device).held_bytes;
    require(held == 0 || mock_.is_lost(device), Invariant::no_leak,
            "with everything freed and trimmed, device {} still holds {} bytes", device, held);
  }
}

void Runner::check_recovery() {
  // A leak of addresses that is excused must not be charged by way of the requests that it spoils.
  if (checker_.shadow().books_excused && config_.address_bytes < MockConfig{}.address_bytes) return;
  for (int device = 0; device < config_.devices; ++device) {
    // A lost device keeps its addresses, so not even the others are as good as new.
    if (mock_.is_lost(device)) return;
    // A fault in a free or a trim spoils no request, but may spoil all later ones.
    if (!traits_.config && mock_.faults_fired() != 0) faulted_requests_.push_back({256, device});
  }
  for (const op::Probe& request : std::exchange(faulted_requests_, {})) {
    const Bytes held = mock_.ledger(request.device).charged_bytes;
    if (!probe({request.bytes, stream(request.device, request.stream), request.device}).ok()) {
      result_.unrecovered = request;
      result_.unrecovered_beside_bytes = held;
    }
    judge([&] { check_all_returned(); });
  }
}

void Runner::check_cycles(int device) {
  // Pools of events and addresses may fill up at first. They must not go on growing.
  constexpr int kWarmUpCycles = 2;
  constexpr int kCycles = 72;
  Ledger before = mock_.ledger(device);
  const bool holds_nothing = before.address_bytes + before.events + before.held_bytes == 0;
  if (holds_nothing || mock_.is_lost(device) || checker_.shadow().books_excused) return;
  const std::optional<Request> refused = refused_;
  for (int cycle = 0; cycle < kCycles; ++cycle) {
    const BlockId id = ~BlockId{0};
    run(op::Alloc{id, std::min(1 * MiB, config_.capacity_bytes), device});
    const bool served = last_.status.ok();
    run(op::Use{id, 1});
    free_by_id(id);
    // A request that fails may leave something behind each time.
    if (refused && refused->device == device) (void)probe(*refused);
    for (const StreamId stream : {0, 1}) {
      if (!traits_.config) run(op::OnStream{op::OnStream::Action::sync, device, stream});
    }
    maintain(op::Maintain::Action::trim, device);
    const Ledger after = mock_.ledger(device);
    // A subject that cannot trim shows a leak only by filling the device.
    require(served || cycle <= kWarmUpCycles || traits_.abilities.trim, Invariant::no_leak,
            "cycles of allocate and free, of one size, fill the device");
    const bool grew = after.address_bytes > before.address_bytes || after.events > before.events ||
                      after.held_bytes > before.held_bytes;
    if (!grew && cycle >= kWarmUpCycles) return;
    before = after;
  }
  require(false, {Invariant::no_leak, "growth"},
          "each cycle of allocate, free and trim takes more: now {} bytes of memory, {} of "
          "addresses and {} events",
          before.held_bytes, before.address_bytes, before.events);
}

void Runner::close() {
  mock_.heal();
  prediction_.reset();
  for (int device = 0; device < config_.devices; ++device) run(op::Occupy{0, device});
  mock_.clock().run();
  // One trim may serve every device. If it waits on the wrong one, a program's own trim shows that.
  for (int device = 0; !traits_.config && config_.devices > 1 && device < config_.devices;
       ++device) {
    const OwnCalls own(mock_);
    queue(driver_.synchronize_device(device));
  }
  std::vector<BlockId> ids;
  ids.reserve(blocks_.size());
  for (const auto& entry : blocks_) ids.push_back(entry.first);
  std::sort(ids.rbegin(), ids.rend());
  for (const BlockId id : ids) free_by_id(id);
  on_oom_.clear();
  for (int device = 0; device < config_.devices; ++device) {
    const auto& pools = devices_.at(device).pools;
    while (!pools.empty()) run(op::ReleasePool{pools.begin()->first, device});
  }
  judge([&] { check_all_returned(); });
  check_recovery();
  for (int device = 0; device < config_.devices; ++device) {
    const auto is_leak = [](const Violation& v) { return v.invariant == Invariant::no_leak; };
    if (std::any_of(violations().begin(), violations().end(), is_leak)) break;
    judge([&] { check_cycles(device); });
  }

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
  result_.stopped = checker_.must_stop();
  return result_;
}

RunResult Runner::finish() {
  RunResult result = abandon();
  if (result.stopped) return result;
  guarded([&] { close(); });
  result.calls.insert(result.calls.end(), calls_.begin(), calls_.end());
  result.operations = result_.operations;
  result.unrecovered = result_.unrecovered;
  result.unrecovered_beside_bytes = result_.unrecovered_beside_bytes;
  result.violations = checker_.violations();
  result.stopped = checker_.must_stop();
  return result;
}

}  // namespace vmmref
