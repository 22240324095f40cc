// `asleep`: after a sleep, or a wake that fails, no physical memory is held for the blocks. After a
// wake that succeeds they are accessible at their old addresses.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct AsleepMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return on.app.subject->has_function("sleep"); }

  void before(const Step& step) override {
    if (step.kind != Step::Kind::sleep && step.kind != Step::Kind::wake) return;
    held_bytes_ = mock.ledger(step.device()).held_bytes;
    mock.list_mappings(step.device(), backing_);
    std::erase_if(backing_, [&](const Mapping& mapping) {
      bool is_used = false;
      app.for_each_in({mapping.address, mapping.address + mapping.bytes},
                      [&](auto&) { is_used = true; });
      return !is_used;
    });
  }

  void after(const Step& step) override {
    if ((step.kind != Step::Kind::sleep && step.kind != Step::Kind::wake) ||
        mock.is_lost(step.device()))
      return;
    count_judgement();
    if (step.kind == Step::Kind::sleep) {
      if (step.status.ok() && run.excuses.memory_bytes(step.device()) == 0) check_given_back();
    } else if (step.status.ok()) {
      check_awake(step.device());
    } else {
      check_failed_wake(step);
    }
  }

  void check_given_back() const {
    for (const auto& [address, bytes, memory] : backing_) {
      require(memory == Memory::none ? !mock.locate(address) : mock.size_of(memory) == 0,
              {Invariant::asleep, "held", address},
              "after a sleep, {} bytes of memory under a block at {:#x} are still held", bytes,
              address);
    }
  }

  void check_awake(int device) const {
    for (const auto& [address, block] : app.by_address) {
      require(block->request.device != device ||
                  mock.is_accessible(device, address, block->request.bytes),
              {Invariant::asleep, "lost", address},
              "after a wake, block {} is not accessible at its old address", block->name);
    }
  }

  void check_failed_wake(const Step& step) const {
    const Bytes held = mock.ledger(step.device()).held_bytes;
    const bool could_not_undo = std::ranges::any_of(
        step.calls, [](const CallRecord& call) { return call.injected && gives_back(call.call); });
    require(held <= held_bytes_ || could_not_undo, {Invariant::asleep, "taken"},
            "a wake failed, and kept {} bytes of the memory that it had taken", held - held_bytes_);
    require(step.faulted || app.devices.at(step.device()).occupied_bytes != 0 || held_bytes_ != 0,
            {Invariant::asleep, "stuck"}, "a wake failed on an empty device: {}",
            step.status.message());
  }

  /// Before the present step: the ledger's figure, and the mappings under the live blocks.
  Bytes held_bytes_ = 0;
  std::vector<Mapping> backing_;
};

extern const MakeMonitor watch_asleep = make_monitor<AsleepMonitor>;

}  // namespace vmmref
