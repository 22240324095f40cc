// An import shows the block's own memory for as long as it is open, which is part of `accessible`;
// and imports do not each take as many addresses as the device has memory, part of `no-leak`.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct ImportsMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return on.app.subject->has_function("share_export"); }

  void before(const Step& step) override {
    address_bytes_ = mock.ledger(step.device()).address_bytes;
  }

  void after(const Step& step) override {
    if (step.calls.empty() && step.kind != Step::Kind::import) return;
    std::erase_if(lavish_, [&](const std::string& name) {
      return std::ranges::none_of(app.by_address, [&](const auto& each) {
        return each.second->name == name && each.second->imported != 0;
      });
    });
    for (const auto& [address, block] : app.by_address) {
      if (block->imported != 0 && !mock.is_lost(block->request.device)) check_same(*block);
    }
    if (step.kind == Step::Kind::import && step.status.ok()) check_addresses(*app.importing);
  }

  void check_same(const Owned& block) {
    count_judgement();
    const Bytes bytes = block.request.bytes;
    require(mock.is_accessible(block.request.device, block.imported, bytes) &&
                mock.wrong_bytes(block.imported, bytes, block.tag) ==
                    mock.wrong_bytes(block.address, bytes, block.tag),
            {Invariant::accessible, "import", block.imported},
            "the import of block {}, at {:#x}, is not accessible or does not have its bytes",
            block.name, block.imported);
  }

  void check_addresses(const Owned& block) {
    const Bytes capacity = mock.config().capacity_bytes;
    const Bytes now = mock.ledger(block.request.device).address_bytes;
    // Whole pages of a block come to a small device's capacity soon enough.
    const Bytes needed = block.request.bytes + 64 * MiB;
    if (now < address_bytes_ + std::max(capacity, needed)) return;
    lavish_.push_back(block.name);
    require(
        lavish_.size() < 2, {Invariant::no_leak, "imports"},
        "the imports of blocks {} and {} each reserve more addresses than the device has memory",
        lavish_.front(), block.name);
  }

  Bytes address_bytes_ = 0;
  /// The open imports that did so.
  std::vector<std::string> lavish_;
};

extern const MakeMonitor watch_imports = make_monitor<ImportsMonitor>;

}  // namespace vmmref
