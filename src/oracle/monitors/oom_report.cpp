// `oom-report`, from outside: after a failed request, the free space that is given is possible, and
// its largest block is the largest.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct OomReportMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return !on.app.traits.config; }

  void after(const Step& step) override {
    const std::optional<op::Probe> larger = std::exchange(larger_, {});
    if (step.placed() && step.block->asked == larger && thread_ == Interpreter::thread())
      check_was_not_free(step);
    if (!step.refused() || mock.is_lost(step.device())) return;
    std::optional<FreeSpace> claimed;
    try {
      claimed = app.subject->free_space(step.device());
    } catch (const std::exception& error) {
      require(false, {Invariant::oom_report, "threw"}, "asking for the free space threw: {}",
              error.what());
    }
    if (!claimed) return;
    count_judgement();
    const auto [total, largest] = *claimed;
    require(largest <= total, {Invariant::oom_report, "inconsistent"},
            "the largest free block is given as {} bytes, and all of them together as {}", largest,
            total);

    // Free blocks count whether they are backed or not, and addresses belong to no device.
    const Bytes live = app.devices.at(step.device()).live_bytes;
    Bytes room = mock.ledger(step.device()).charged_bytes;
    for (int device = 0; device < std::ssize(app.devices); ++device)
      room += mock.ledger(device).address_bytes;
    require(total + live <= room && total <= room, {Invariant::oom_report, "overstated"},
            "{} bytes are given as free, with {} live in at most {}", total, live, room);

    // A report may leave out a pool for small blocks, which could serve a small request.
    if (!step.moved() && largest < MockDriver::kGranularityBytes) return;
    thread_ = Interpreter::thread();
    refusing_step_ = run.steps;
    larger_ = step.block->asked;
    larger_->bytes = largest + 1;
    has_waited_ = step.moved() && !step.faulted;
  }

  std::vector<Op> inquiry() override {
    return larger_ ? std::vector<Op>{*larger_} : std::vector<Op>{};
  }

  void check_was_not_free(const Step& step) const {
    const auto makes_room = [&](const CallRecord& record) {
      const Call call = record.call;
      // A request that has compacted has waited for everything, so only memory or a move can help.
      if (has_waited_) return call == Call::map || call == Call::allocate || call == Call::free;
      return call != Call::query_event && call != Call::free_bytes && call != Call::open;
    };
    require(
        step.moved() || std::any_of(step.calls.begin(), step.calls.end(), makes_room),
        {Invariant::oom_report, "understated", 0, refusing_step_},
        "after a request failed, the largest free block was given as {} bytes, but a larger one "
        "was there for the asking",
        step.request.bytes - 1);
  }

  /// One byte more than the largest free block, right after a request has failed.
  std::optional<op::Probe> larger_;
  std::uint64_t refusing_step_ = 0;
  bool has_waited_ = false;
  int thread_ = 0;
};

extern const MakeMonitor watch_oom_report = make_monitor<OomReportMonitor>;

}  // namespace vmmref
