// `waste`, under the claim max-waste=R: no request fails while the live bytes and the request, each
// rounded up to the subject's smallest growth, are under 1/R of the device, and the reference
// serves it.
#include "oracle/monitors/monitor.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

bool is_under_share(Bytes live, Bytes request, Bytes room, double max_waste) {
  return (static_cast<double>(live) + static_cast<double>(request)) * max_waste <
         static_cast<double>(room);
}

bool reference_serves_last(Program twin, const Violation& where, const RunResult& theirs,
                           const Executor& reference) {
  // What the subject never had to hold must not be in the reference's way.
  for (const std::size_t index : theirs.oom_ops) {
    if (index < where.op_index || (index == where.op_index && where.added_op() != nullptr))
      twin.ops[index] = op::Heal{};
  }
  twin = expanded(twin, where);
  std::ranges::replace_if(twin.ops, is_fault, op::Heal{});
  twin.config.clear();
  twin.claims = {};
  return reference(twin, {.thorough = false, .close = false, .checked_ops = SIZE_MAX})
      .served_last(twin);
}

/// What a fresh subject takes for one byte; 0 if the device is too small for that. One that takes
/// a share of the device takes less of a smaller one.
Bytes smallest_growth(Program program, const RunTwin& execute) {
  program.ops = {op::Alloc{0, 1}};
  Bytes least = 0;
  for (Bytes bytes = capacity_of(program);; bytes /= 4) {
    program.capacity_bytes = bytes;
    RunResult fresh;
    try {
      fresh = execute(program);
    } catch (const InputError&) {  // It cannot be set up on so small a device.
    }
    const bool served = !fresh.stats.empty() && fresh.ooms + fresh.errors == 0;
    const Bytes taken = served ? fresh.stats[0].reserved_bytes.current : 0;
    if (taken == 0 || (least != 0 && taken >= least)) return least;
    least = taken;
    if (taken <= MockDriver::kGranularityBytes) return least;
  }
}

}  // namespace

struct WasteMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) {
    return on.app.traits.claims.max_waste != 0 && !on.app.is_threaded;
  }

  static constexpr std::size_t kMostRequests = 4;

  void after(const Step& step) override {
    if (!step.is_request() || mock.faults_fired() != 0 || !app.graphs.empty()) return;
    count_judgement();
    const Interpreter::Device& device = app.devices.at(step.device());
    const Bytes capacity = mock.config().capacity_bytes;
    const Bytes room = capacity - std::min(capacity, device.occupied_bytes);
    if (!is_oom(step.status) ||
        !is_under_share(device.live_bytes, step.request.bytes, room, traits.claims.max_waste))
      return;
    // Those that need the least are the likeliest to be borne out.
    std::vector<Refusal>& refusals = run.result.refusals;
    refusals.push_back({run.here(), step.request.bytes, device.live_bytes, room});
    if (refusals.size() <= kMostRequests) return;
    refusals.erase(std::ranges::max_element(refusals, {}, [](const Refusal& each) {
      return static_cast<double>(each.live_bytes + each.request_bytes) /
             static_cast<double>(each.room_bytes);
    }));
  }
};

extern const MakeMonitor watch_waste = make_monitor<WasteMonitor>;

void settle_waste(const Program& program, RunResult& result, const RunTwin& execute,
                  const Executor& reference) {
  if (result.refusals.empty()) return;
  const Bytes growth = smallest_growth(program, execute);
  if (growth == 0) return;
  const auto rounded = [&](Bytes bytes) { return (bytes + growth - 1) / growth * growth; };
  for (const auto& [where, request, live, room] : std::exchange(result.refusals, {})) {
    if (!is_under_share(rounded(live), rounded(request), room, result.claims.max_waste) ||
        !reference_serves_last(program, where, result, reference))
      continue;
    Violation violation = where;
    violation.invariant = Invariant::waste;
    violation.message = fmt::format(
        "a request for {} fails with {} live, which together are {:.0f}% of the device's {}; the "
        "reference serves it",
        size_text(request), size_text(live),
        100 * static_cast<double>(live + request) / static_cast<double>(room), size_text(room));
    return result.add(violation);
  }
}

}  // namespace vmmref
