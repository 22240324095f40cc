// `ordered`: the mock has seen no race.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct OrderedMonitor final : Monitor {
  using Monitor::Monitor;

  void after(const Step& step) override {
    count_judgement();
    worked(step);
  }
  void worked(const Step& step) override { require_no_note(step, Note::Kind::race, run.excuses); }
};

std::unique_ptr<Monitor> watch_ordered(Watched& run, Invariant invariant) {
  return std::make_unique<OrderedMonitor>(run, invariant);
}

}  // namespace vmmref
