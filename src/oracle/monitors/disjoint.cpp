// `disjoint`: each block is aligned and as large as asked, and shares no byte with another.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct DisjointMonitor final : Monitor {
  using Monitor::Monitor;

  void after(const Step& step) override {
    for (const auto& [block, from] : step.arrived) check_place(*block);
    for (const Owned* block : step.suspects) check_unshared(*block);
    require(!is_oom(step.status) || step.request.bytes != 0, Invariant::disjoint,
            "a call that asked for no memory ran out of it");
  }

  void check_place(const Owned& block) {
    count_judgement();
    require(block.address != 0 && block.end() > block.address, Invariant::disjoint,
            "block {} at {:#x} cannot hold the {} bytes that were asked for", block.name,
            block.address, block.request.bytes);
    require(block.address % traits.alignment_bytes == 0, {Invariant::disjoint, "misaligned"},
            "block {} at {:#x} is not aligned to {} bytes", block.name, block.address,
            traits.alignment_bytes);
    app.for_each_in({block.address, block.end()}, [&](const Owned& other) {
      require(&other == &block, {Invariant::disjoint, "", block.address},
              "block {} ({} bytes at {:#x}) overlaps {} ({} bytes at {:#x})", block.name,
              block.request.bytes, block.address, other.name, other.request.bytes, other.address);
    });
  }

  void check_unshared(const Owned& block) const {
    for (const AddressRange& alias : mock.aliases(block.address, block.request.bytes)) {
      app.for_each_in(alias, [&](const Owned& other) {
        require(false, {Invariant::disjoint, "aliased", block.address},
                "blocks {} and {} share physical memory", block.name, other.name);
      });
    }
  }
};

extern const MakeMonitor watch_disjoint = make_monitor<DisjointMonitor>;

}  // namespace vmmref
