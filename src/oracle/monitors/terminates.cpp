// `terminates`: a call ends, with no exception and after a bounded number of driver calls. Crashes
// and hangs are seen from outside the process, in isolate/.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct TerminatesMonitor final : Monitor {
  using Monitor::Monitor;

  void before(const Step& step) override {
    // Each climb may map and unmap the whole device a few times, and there is one climb for each
    // request in a dry run and for each free that can interrupt.
    const std::uint64_t pages = mock.config().capacity_bytes / MockDriver::kGranularityBytes;
    const std::uint64_t climbs = 2 + app.deferred_frees + step.batch;
    mock.limit_calls((4352 + 16 * pages + 8 * app.blocks.size()) * climbs);
  }
  void after(const Step& step) override {
    count_judgement();
    if (step.thrown) require(false, {Invariant::terminates, "calls"}, "{}", *step.thrown);
  }
};

extern const MakeMonitor watch_terminates = make_monitor<TerminatesMonitor>;

}  // namespace vmmref
