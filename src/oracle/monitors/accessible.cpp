// `accessible`: each byte of each live block is mapped, with access from its device.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct AccessibleMonitor final : Monitor {
  using Monitor::Monitor;

  void before(const Step& step) override {
    if (step.kind == Step::Kind::free) require_accessible(*step.block, mock);
  }
  void after(const Step& step) override {
    if (!step.suspects.empty()) count_judgement();
    for (const Owned* block : step.suspects) require_accessible(*block, mock);
  }
  void worked(const Step& step) override {
    require(step.status.ok() || !step.notes.empty(), Invariant::accessible,
            "work on a live block could not be queued: {}", step.status.message());
  }
};

extern const MakeMonitor watch_accessible = make_monitor<AccessibleMonitor>;

void require_accessible(const Owned& block, const MockDriver& mock) {
  const auto [bytes, stream, device] = block.request;
  require(block.is_asleep || block.is_afloat || mock.is_accessible(device, block.address, bytes) ||
              mock.is_lost(device),
          {Invariant::accessible, "", block.address},
          "block {} ({} bytes at {:#x}) is not wholly mapped and accessible from device {}",
          block.name, bytes, block.address, device);
}

}  // namespace vmmref
