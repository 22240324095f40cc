// `stats`: the subject's bytes are the application's and the driver's.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct StatsMonitor final : Monitor {
  using Monitor::Monitor;

  void after(const Step& step) override {
    std::optional<Stats>& claimed = run.claimed = std::nullopt;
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
    require(ledger.held_bytes <= reserved + excused &&
                reserved <= (traits.config ? ledger.held_bytes : ledger.charged_bytes),
            {Invariant::stats, "reserved"},
            "reserved is given as {} bytes, but the driver has handed out {}", reserved,
            ledger.held_bytes);
    const Bytes live = seen.requested_bytes.current;
    const Bytes allocated = claimed->allocated_bytes.current;
    require(live <= allocated &&
                (allocated <= reserved + excused || app.devices.at(step.device()).is_asleep),
            {Invariant::stats, "allocated"},
            "allocated is given as {} bytes, with {} bytes live and {} reserved", allocated, live,
            reserved);
    if (!traits.has_full_stats) return;
    require(claimed->requested_bytes.current == live, Invariant::stats,
            "requested is given as {} bytes, but {} are live", claimed->requested_bytes.current,
            live);
  }

  const Stats& observe(const Step& step, const std::optional<Stats>& claimed, Bytes held) {
    Stats& seen = seen_.at(step.device());
    const auto set = [&](Gauge& gauge, Bytes now) {
      gauge = {now, step.kind == Step::Kind::reset_peaks ? now : std::max(gauge.peak, now)};
    };
    const Bytes live = app.devices.at(step.device()).live_bytes;
    set(seen.requested_bytes, live);
    set(seen.allocated_bytes, claimed ? claimed->allocated_bytes.current : live);
    set(seen.reserved_bytes, held);
    return seen;
  }

  std::vector<Stats> seen_ = std::vector<Stats>(app.devices.size());
};

extern const MakeMonitor watch_stats = make_monitor<StatsMonitor>;

}  // namespace vmmref
