// `stats`: each peak is the highest value since the last reset. For reserved bytes the driver's own
// high-water mark is the truth, since a call may give memory back before it returns.
#include "oracle/monitors/listed/listed.h"

namespace vmmref {

struct PeaksMonitor final : Monitor {
  using Monitor::Monitor;

  struct Marks {
    block_list::HighWaterMark requested, allocated, reserved;
  };
  /// What a subject may count or not: the rounding of cuMemAlloc, and memory that has an excuse.
  struct Slack {
    Bytes rounding_bytes = 0;
    Bytes excused_bytes = 0;
    /// The figures themselves.
    Bytes charged_bytes = 0;
    Bytes live_bytes = 0;
  };

  /// What overlapping calls have done to a device. A figure was at least the bytes that were live
  /// at any moment, and at most what it is if all that takes comes before all that gives back.
  struct Meanwhile {
    Bytes most_live_bytes = 0;
    Bytes granted_bytes = 0;
    Bytes acquired_bytes = 0;
    bool was_reset = false;
  };

  void overlapped(const Step& step) override {
    Meanwhile& own = meanwhile_.at(step.device());
    own.most_live_bytes = std::max(own.most_live_bytes, app.devices.at(step.device()).live_bytes);
    own.granted_bytes += step.placed() ? step.request.bytes : 0;
    own.was_reset |= resets(step);
    for (const CallRecord& call : step.calls) {
      if ((call.call == Call::create || call.call == Call::allocate) &&
          call.result == Result::success)
        meanwhile_.at(call.device).acquired_bytes +=
            call.bytes + -call.bytes % MockDriver::kGranularityBytes;
    }
  }

  void catch_up(int device) {
    const auto [live, granted, acquired, was_reset] = std::exchange(meanwhile_.at(device), {});
    Marks& marks = marks_.at(device);
    if (was_reset) marks = {};
    const Bytes least = was_reset ? 0 : live;
    const Slack& before = slack_.at(device);
    marks.requested.see_between(least, before.live_bytes + granted);
    marks.allocated.see_between(least, before.charged_bytes + acquired + granted);
    marks.reserved.see_between(least, before.charged_bytes + acquired);
    mock.take_peak_bytes(device);
  }

  bool resets(const Step& step) const {
    return step.kind == Step::Kind::reset_peaks &&
           (traits.has_full_stats || traits.abilities.reset_peaks);
  }

  void after(const Step& step) override {
    if (step.is_review) catch_up(step.device());
    const std::optional<Peaks> peaks = ask(step.device());
    if (!peaks) return;
    Marks& marks = marks_.at(step.device());
    if (resets(step)) marks = {};
    const Bytes live = app.devices.at(step.device()).live_bytes;
    const Bytes most_reserved = see_reserved(marks.reserved, step);
    marks.requested.see(live);
    if (run.claimed) {
      marks.allocated.see(run.claimed->allocated_bytes.current);
    } else if (run.listing != nullptr) {
      const Bytes listed = bytes_in(run.listing->now, block_list::State::live);
      marks.allocated.see_between(listed,
                                  listed + bytes_in(run.listing->now, block_list::State::held));
    } else {
      marks.allocated.see_between(live, std::max(live, most_reserved));
    }

    if (!traits.has_full_stats) count_judgement();
    if (traits.has_full_stats)
      check(marks.requested, "requested", run.claimed->requested_bytes.peak);
    check(marks.allocated, "allocated", peaks->allocated_bytes);
    check(marks.reserved, "reserved", peaks->reserved_bytes);
  }

  std::optional<Peaks> ask(int device) {
    if (traits.has_full_stats) {
      if (!run.claimed) return std::nullopt;
      return Peaks{run.claimed->allocated_bytes.peak, run.claimed->reserved_bytes.peak};
    }
    if (mock.is_lost(device)) return std::nullopt;
    try {
      return app.subject->peak_bytes(device);
    } catch (const std::exception& error) {
      require(false, {Invariant::stats, "threw"}, "asking for the peaks threw: {}", error.what());
    }
    return std::nullopt;
  }

  /// Returns the most that the subject can have counted in this step.
  Bytes see_reserved(block_list::HighWaterMark& mark, const Step& step) {
    const Ledger ledger = mock.ledger(step.device());
    Bytes highest = mock.take_peak_bytes(step.device());
    // A dry run is to leave no trace.
    if (resets(step) || step.kind == Step::Kind::dry_run) highest = ledger.held_bytes;
    const Slack now{ledger.charged_bytes - ledger.held_bytes,
                    run.excuses.memory_bytes(step.device()), ledger.charged_bytes,
                    app.devices.at(step.device()).live_bytes};
    const Slack old = std::exchange(slack_.at(step.device()), now);

    Bytes rounding = old.rounding_bytes;
    bool was_refused = false;
    for (const CallRecord& call : step.calls) {
      was_refused |= call.result != Result::success && call.result != Result::not_ready;
      if (call.call == Call::allocate && call.result == Result::success)
        rounding += -call.bytes % MockDriver::kGranularityBytes;
    }
    // A GPU may refuse what the mock has given.
    const bool may_omit = app.is_mirrored() || (was_refused && traits.limits.peak_omits_rollbacks);
    const Bytes least = may_omit ? ledger.held_bytes : highest;
    const Bytes most = highest + (traits.config ? 0 : std::max(rounding, now.rounding_bytes));
    mark.see_between(least - std::min(least, std::max(old.excused_bytes, now.excused_bytes)), most);
    if (run.claimed) mark.see(run.claimed->reserved_bytes.current);
    return most;
  }

  void check(const block_list::HighWaterMark& mark, std::string_view figure, Bytes peak) const {
    const char* cause = figure == "reserved" ? "peak-reserved" : "peak-allocated";
    require_no(mark.check(figure, peak), {Invariant::stats, traits.has_full_stats ? "" : cause});
  }

  std::vector<Marks> marks_{app.devices.size()};
  std::vector<Meanwhile> meanwhile_{app.devices.size()};
  std::vector<Slack> slack_{app.devices.size()};
};

extern const MakeMonitor watch_peaks = make_monitor<PeaksMonitor>;

}  // namespace vmmref
