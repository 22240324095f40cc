// `failure-atomic`: an error has a cause in its very call, and harms no block. Whether the subject
// recovers is judged in fresh_start.cpp.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct FailureAtomicMonitor final : Monitor {
  using Monitor::Monitor;

  void after(const Step& step) override {
    if (step.status.ok()) {
      return require(!step.was_lost || !step.placed() || !traits.config || app.is_overlapped,
                     Invariant::failure_atomic, "a request succeeded on a lost device");
    }
    count_judgement();
    check_cause(step);
    std::set<const Owned*> moved;
    for (const auto& [block, from] : step.arrived) moved.insert(block);
    try {
      for (const auto& [address, block] : app.by_address) {
        if (moved.contains(block)) continue;  // Its new place is judged as any other.
        require_accessible(*block, mock);
        require_contents(*block, mock);
      }
    } catch (const Violation& harm) {
      require(false, {Invariant::failure_atomic, "harm", harm.address}, "the call failed, and {}",
              harm.message);
    }
  }

  void check_cause(const Step& step) const {
    const Status::Code code = step.status.code();
    const bool lost = mock.is_lost(step.device());
    // As a device without virtual memory says; or an illegal call, which has its own finding. A
    // lack of memory is no cause for another error.
    const bool refused =
        !step.notes.empty() ||
        std::ranges::count(step.calls, Result::not_supported, &CallRecord::result) != 0;
    const bool explained =
        code == Status::Code::device_lost ? lost
        : code == Status::Code::driver_error
            ? (step.faulted || (refused && !traits.config)) && (!lost || app.is_overlapped)
            : is_oom(step.status);
    if (!explained) {
      require(false, {Invariant::failure_atomic, "error"},
              "this {} failed, and nothing in that call accounts for it: {}",
              Step::kKindNames.at(static_cast<int>(step.kind)), step.status.message());
    }
    require(step.kind != Step::Kind::free || step.faulted || lost || refused,
            Invariant::failure_atomic, "a free failed for lack of memory");
  }
};

extern const MakeMonitor watch_failure_atomic = make_monitor<FailureAtomicMonitor>;

}  // namespace vmmref
