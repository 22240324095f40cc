#include "oracle/checker.h"

#include <algorithm>
#include <utility>

#include "oracle/step_checks.h"

namespace vmmref {
namespace {

/// Enough to check every step of any program that was written by hand.
constexpr std::int64_t kFirstAllowance = 500'000;
constexpr std::int64_t kAllowancePerStep = 8;

}  // namespace

Checker::Checker(MockDriver& mock, Driver& driver, Subject& subject, const Subject::Traits& traits,
                 const MockConfig& config, bool thorough)
    : mock_(mock),
      driver_(driver),
      subject_(subject),
      config_(traits.config),
      total_bytes_(config.capacity_bytes + config.unusable_bytes),
      thorough_(thorough),
      shadow_{{}, 0, std::vector<Stats>(static_cast<std::size_t>(config.devices))},
      outside_(mock, subject, traits, shadow_),
      devices_(static_cast<std::size_t>(config.devices)),
      allowance_(kFirstAllowance) {}

void Checker::add(Violation violation) {
  const Invariant invariant = violation.invariant;
  const bool harmless = invariant == Invariant::stats || invariant == Invariant::honest_oom ||
                        invariant == Invariant::oom_report || invariant == Invariant::no_leak;
  must_stop_ |= config_ || !harmless;
  violation.op_index = op_index_;
  const auto same = [&](const Violation& v) { return v.invariant == violation.invariant; };
  if (std::none_of(violations_.begin(), violations_.end(), same)) violations_.push_back(violation);
}

Step::Calls Checker::count_calls() const {
  const CallCounts counts = mock_.call_counts();
  return {counts[Call::any], counts[Call::create] + counts[Call::allocate],
          counts[Call::synchronize_stream] + counts[Call::synchronize_device], counts.faults};
}

void Checker::begin(Step& step) {
  step.calls = count_calls();
  step.was_lost = mock_.is_lost(step.device());
  step.moves.clear();
  Device& device = devices_.at(step.device());
  allowance_ += kAllowancePerStep;
  const bool due = thorough_ || allowance_ > 0 || step.kind == Step::Kind::compact;
  if (config_ && due && !device.is_current) subject_.take_snapshot(device.before, step.device());
  device.is_current = due;
}

void Checker::end(Step& step) {
  const Step::Calls now = count_calls();
  step.calls = {now.all - step.calls.all, now.creates - step.calls.creates,
                now.waits - step.calls.waits, now.faults - step.calls.faults};
  const bool eventful =
      !step.status.ok() || step.interrupted || step.faulted() || !step.moves.empty();
  Device& device = devices_.at(step.device());

  attempt([&] { outside_.check_notes(); });
  const std::vector<AddressRange> disturbed = mock_.take_disturbed();
  const bool shadow_is_whole = attempt([&] {
    if (eventful || thorough_ || !disturbed.empty()) outside_.follow_moves(step);
    if (step.placed()) outside_.admit(*step.block);
  });
  attempt([&] { outside_.check_status(step); });
  if (!shadow_is_whole) return;
  attempt([&] { outside_.check_ranges(disturbed); });
  if (eventful) attempt([&] { outside_.check_all_blocks(step); });
  attempt([&] { outside_.check_stats(step); });
  if (config_ && (eventful || device.is_current)) check_inside(step, device);
}

void Checker::check_inside(const Step& step, Device& device) {
  Snapshot& state = device.after;
  subject_.take_snapshot(state, step.device());
  std::size_t cost = state.pages.size() + state.spares.size();
  for (const Snapshot::Pool& pool : state.pools)
    cost += pool.blocks.size() * (1 + state.progress.size() / 8);
  allowance_ -= static_cast<std::int64_t>(cost);
  if (!attempt([&] { check_tiling(state, *config_); })) return;
  attempt([&] { check_coalesced(state); });
  attempt([&] { check_free_index(state); });
  attempt([&] { check_backing(state, mock_, step.device(), view_); });
  attempt([&] { check_handles(state, shadow_, step.device()); });

  const Scene scene{step, state, *config_, mock_, total_bytes_};
  if (const OomReport* report = step.status.report()) {
    Bytes free_bytes = 0;
    const OwnCalls own(mock_);
    // A real GPU's figure changes from one moment to the next.
    if (&driver_ != &mock_ || mock_.free_bytes(step.device(), free_bytes) != Result::success) {
      free_bytes = report->device_free_bytes.value_or(0);
    }
    attempt([&] { check_report(*report, scene, free_bytes); });
    if (!step.faulted()) attempt([&] { check_promise(scene); });
  }
  if (device.is_current && state.opened) {
    attempt([&] { check_placement(device.before, scene, scratch_); });
    attempt([&] { check_effort(device.before, scene); });
    attempt([&] { check_holdings(device.before, scene); });
  }
  std::swap(device.before, device.after);
  device.is_current = true;
}

}  // namespace vmmref
