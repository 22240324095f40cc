// Part of `disjoint`: in a program with pool scopes, memory that a private pool has served stays
// that pool's until it goes back to the driver, unless the pool is released or lends.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct ScopesMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return on.app.subject->has_function("pool_begin"); }

  struct Served {
    std::string name;
    AddressRange range;
    int pool = 0;
    /// Where the mapping under it begins.
    Address base = 0;
  };

  void after(const Step& step) override {
    has_scopes_ |= !app.devices.at(step.device()).scopes.empty();
    if (!has_scopes_) return;
    std::erase_if(served_, [&](const Served& old) {
      const auto took_it = [&](const CallRecord& call) {
        return call.call == Call::unmap
                   ? call.address < old.range.end && old.range.begin < call.address + call.bytes
                   : call.call == Call::free && call.address == old.base;
      };
      return step.moved() || std::ranges::any_of(step.calls, took_it);
    });
    if (step.kind == Step::Kind::free && step.block->pool != 0 && step.count(Call::unmap) == 0) {
      const Owned& old = *step.block;
      if (const auto under = mock.locate(old.address))
        served_.push_back({old.name, {old.address, old.end()}, old.pool, under->mapping.address});
    }
    if (!step.placed()) return;
    count_judgement();
    const Owned& block = *step.block;
    for (const auto& [id, pool] : app.devices.at(step.device()).pools) {
      for (const Served& old : served_) {
        require(
            old.pool != pool || pool == block.pool || app.lent_pools.contains(pool) ||
                block.end() <= old.range.begin || old.range.end <= block.address,
            {Invariant::disjoint, "scope", block.address},
            "block {} was given the memory of block {}, which was asked for in another pool, {}",
            block.name, old.name, id);
      }
    }
  }

  /// An unfinished call may have given any of them back.
  void overlapped(const Step& /*step*/) override { served_.clear(); }

  /// Blocks that have been freed.
  std::vector<Served> served_;
  bool has_scopes_ = false;
};

extern const MakeMonitor watch_scopes = make_monitor<ScopesMonitor>;

}  // namespace vmmref
