#include "oracle/monitors/inside/inside.h"

namespace vmmref {

void Inspector::before(const Step& step) {
  if (!app_.traits.config || app_.is_overlapped) return;
  Device& device = devices_.at(step.device());
  const bool due = allowance_.is_due(step.kind == Step::Kind::compact);
  if (due && !device.is_current) app_.subject->take_snapshot(device.latest, step.device());
  device.is_current = due;
}

const Scene* Inspector::after(const Step& step) {
  if (app_.is_overlapped) {
    for (Device& each : devices_) each.is_current = false;
    return nullptr;
  }
  Device& device = devices_.at(step.device());
  // A request that is short of addresses trims the empty devices, and then starts afresh.
  bool is_afresh = false;
  for (const CallRecord& call : step.calls) {
    if (call.device != step.device()) devices_.at(call.device).is_current = false;
    is_afresh |= call.device == step.device() && call.call == Call::free_addresses &&
                 call.result == Result::success && step.kind != Step::Kind::trim;
  }
  if (!app_.traits.config || (!device.is_current && !step.eventful())) return nullptr;
  Snapshot& state = device.latest;
  std::swap(state, device.earlier);
  app_.subject->take_snapshot(state, step.device());
  if (is_afresh && device.earlier.stats.allocated_bytes.current == 0) {
    device.earlier.pools.clear();
    device.earlier.pages.clear();
  }
  std::size_t cost = state.pages.size() + state.spares.size();
  for (const Snapshot::Pool& pool : state.pools)
    cost += pool.blocks.size() * (1 + state.progress.size() / 8);
  allowance_.spend(cost);
  const bool has_before = std::exchange(device.is_current, true) && state.opened;
  return &scene_.emplace(Scene{step, state, *app_.traits.config, app_.mock,
                               has_before ? &device.earlier : nullptr, &app_});
}

}  // namespace vmmref
