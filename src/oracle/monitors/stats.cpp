// `stats`: the subject's bytes and peaks are the application's and the driver's.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct StatsMonitor final : Monitor {
  using Monitor::Monitor;

  void after(const Step& step) override {
    std::optional<Stats> claimed;
    std::optional<std::string> error;
    try {
      claimed = app.subject->stats(step.device());
    } catch (const std::exception& thrown) {
      error = thrown.what();
    }
    const Ledger ledger = mock.ledger(step.device());
    const Stats& seen = observe(step, claimed, ledger.held_bytes);
    run.figures.at(step.device()) = traits.has_full_stats ? claimed.value_or(seen) : seen;
    if (error) {
      require(mock.is_lost(step.device()), {Invariant::stats, "threw"},
              "asking for the statistics threw: {}", *error);
    }
    if (!claimed) return;
    count_judgement();

    // Somebody else's allocator may count the pages that cuMemAlloc rounds up to.
    const Bytes excused = run.excuses.memory_bytes(step.device());
    const Bytes reserved = claimed->reserved_bytes.current;
    require(ledger.held_bytes - excused <= reserved &&
                reserved <= (traits.config ? ledger.held_bytes : ledger.charged_bytes),
            {Invariant::stats, "reserved"},
            "reserved is given as {} bytes, but the driver has handed out {}", reserved,
            ledger.held_bytes);
    const Bytes live = seen.requested_bytes.current;
    const Bytes allocated = claimed->allocated_bytes.current;
    require(live <= allocated && allocated <= reserved + excused, {Invariant::stats, "allocated"},
            "allocated is given as {} bytes, with {} bytes live and {} reserved", allocated, live,
            reserved);
    if (!traits.has_full_stats) return;
    require(claimed->requested_bytes.current == live, Invariant::stats,
            "requested is given as {} bytes, but {} are live", claimed->requested_bytes.current,
            live);
    check_peak("requested", claimed->requested_bytes.peak, seen.requested_bytes.peak);
    check_peak("allocated", claimed->allocated_bytes.peak, seen.allocated_bytes.peak);
    check_peak("reserved", claimed->reserved_bytes.peak, seen.reserved_bytes.peak);
  }

  const Stats& observe(const Step& step, const std::optional<Stats>& claimed, Bytes held) {
    Stats& seen = seen_.at(step.device());
    const auto set = [&](Gauge& gauge, Bytes now, Bytes highest = 0) {
      gauge = {now,
               step.kind == Step::Kind::reset_peaks ? now : std::max({gauge.peak, now, highest})};
    };
    const Bytes live = app.devices.at(step.device()).live_bytes;
    set(seen.requested_bytes, live);
    set(seen.allocated_bytes, claimed ? claimed->allocated_bytes.current : live);
    // A call may give memory back before it returns. A dry run is to leave no trace of that.
    Bytes highest = traits.has_full_stats ? mock.take_peak_bytes(step.device()) : 0;
    if (step.kind == Step::Kind::dry_run) highest = 0;
    if (claimed && traits.has_full_stats) {
      // The subject may count cuMemAlloc's rounding, and a GPU may refuse what the mock has given.
      if (!traits.config) highest = std::max(highest, claimed->reserved_bytes.current);
      if (app.is_mirrored()) highest = std::min(highest, claimed->reserved_bytes.peak);
    }
    set(seen.reserved_bytes, held, highest);
    return seen;
  }

  static void check_peak(std::string_view name, Bytes claimed, Bytes seen) {
    require(claimed == seen, Invariant::stats,
            "the peak of {} bytes is given as {}, but the highest value has been {}", name, claimed,
            seen);
  }

  std::vector<Stats> seen_ = std::vector<Stats>(app.devices.size());
};

std::unique_ptr<Monitor> watch_stats(Watched& run, Invariant invariant) {
  return std::make_unique<StatsMonitor>(run, invariant);
}

}  // namespace vmmref
