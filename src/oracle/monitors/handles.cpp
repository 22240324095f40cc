// `handles`: no pinned block moves. Each block that moved was reported, from where it was to where
// it is, and no other.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct HandlesMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return on.app.traits.config.has_value(); }

  void after(const Step& step) override {
    std::map<std::uint64_t, Move> net;
    for (const Move& move : step.moves)
      net.try_emplace(move.handle.id, move).first->second.to = move.to;
    std::erase_if(net, [](const auto& entry) { return entry.second.from == entry.second.to; });
    std::size_t moved = 0;
    for (const auto& [block, from] : step.arrived) {
      if (from == 0) continue;
      ++moved;
      require(block->pins == 0, Invariant::handles, "block {} moved while it was pinned",
              block->name);
      const auto told = net.find(block->grant.handle);
      if (net.empty()) continue;
      require(told != net.end() && told->second.from == from && told->second.to == block->address &&
                  told->second.bytes >= block->request.bytes,
              Invariant::handles, "block {} moved from {:#x} to {:#x}, which was not reported so",
              block->name, from, block->address);
    }
    require(net.size() == moved, Invariant::handles, "{} blocks moved, but {} moves were reported",
            moved, net.size());
  }
};

extern const MakeMonitor watch_handles = make_monitor<HandlesMonitor>;

}  // namespace vmmref
