// `stats`: the counts of remaps, compactions and retries are those of the driver's calls and clock.
// Any subject may count fewer, except one that shows its insides.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

struct CountsMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return on.app.traits.has_full_stats; }

  struct Device {
    Stats stats{};
    std::uint64_t retries = 0;
    /// A fault may have left handles over, which are then mapped again without being counted.
    bool has_spares = false;
  };

  void after(const Step& step) override {
    if (step.is_review) {
      const Stats& now = run.figures.at(step.device());
      devices_.at(step.device()) = {now, now.retries, mock.faults_fired() != 0};
    }
    Device& device = devices_.at(step.device());
    const Stats& now = run.figures.at(step.device());
    const Stats old = std::exchange(device.stats, now);
    require(run.scene == nullptr || run.scene->state.stats == now, Invariant::stats,
            "the statistics differ from those in the snapshot");
    // Each wait and each callback is followed by a fresh attempt.
    device.retries += step.waits + (step.interrupted && is_oom(step.status) ? 1 : 0);
    const bool exact = traits.config && !step.faulted && !device.has_spares;
    device.has_spares = step.faulted || (device.has_spares && step.count(Call::release) == 0);

    // One remap may map many pages, in several runs. An unmap, or a grant of access, may end it.
    Stats truth;
    std::uint64_t runs = 0;
    bool is_within_one = false;
    bool is_within_run = false;
    for (const CallRecord& call : step.calls) {
      is_within_one &= call.call != Call::unmap;
      is_within_run &= call.call == Call::map;
      if (!call.remaps) continue;
      truth.remapped_bytes += call.bytes;
      truth.remaps += std::exchange(is_within_one, true) ? 0 : 1;
      runs += std::exchange(is_within_run, true) ? 0 : 1;
    }
    const std::uint64_t remaps = now.remaps - old.remaps;
    check("remaps", remaps, std::clamp(remaps, truth.remaps, runs), exact);
    check("remapped bytes", now.remapped_bytes - old.remapped_bytes, truth.remapped_bytes, exact);
    const std::uint64_t compactions = now.compactions - old.compactions;
    if (compactions != 0)
      check("compactions", compactions, step.count(Call::copy) + truth.remaps, false);
    if (!traits.config) return;
    for (const Move& move : step.moves) truth.moved_bytes += move.bytes;
    check("compactions", compactions, step.move_reports, true);
    check("moved bytes", now.moved_bytes - old.moved_bytes, truth.moved_bytes, true);
    // A free may be in the middle of a request.
    if (step.kind != Step::Kind::free && !step.interrupted)
      check("retries", now.retries, device.retries, true);
  }

  static void check(std::string_view what, std::uint64_t counted, std::uint64_t real, bool exact) {
    require(exact ? counted == real : counted <= real, {Invariant::stats, "counts"},
            "{} {} were counted, where the driver saw {}", counted, what, real);
  }

  std::vector<Device> devices_ = std::vector<Device>(app.devices.size());
};

extern const MakeMonitor watch_counts = make_monitor<CountsMonitor>;

}  // namespace vmmref
