// `best-fit`, for a subject that claims it and lists its blocks.
#include "oracle/monitors/listed/listed.h"

namespace vmmref {

struct ListedBestFitMonitor final : ListMonitor {
  using ListMonitor::ListMonitor;
  static bool is_for(const Watched& on) {
    return ListMonitor::is_for(on) && on.app.traits.claims.best_fit;
  }

  struct Device {
    /// The streams and the pools and graphs that have been in use.
    std::set<Stream> streams;
    std::set<std::pair<int, int>> pools;
    /// By group: for each request so far, the smallest block that one so large was given.
    std::map<std::uint64_t, std::map<Bytes, Bytes>> granted;
  };

  void after(const Step& step) override {
    if (step.block != nullptr) {
      Device& device = devices_.at(step.device());
      device.streams.insert(step.request.stream);
      device.streams.insert(step.block->other_streams.begin(), step.block->other_streams.end());
      device.pools.emplace(step.block->pool, step.block->graph);
    }
    ListMonitor::after(step);
  }

  void judge(const Step& step, const Listing& listing) override {
    Device& device = devices_.at(step.device());
    // Without groups, nothing says which blocks are another stream's or pool's.
    const bool is_mixed = device.streams.size() > 1 || device.pools.size() > 1;
    if (step.block == nullptr || !step.placed() || step.faulted ||
        (is_mixed && !traits.abilities.block_groups))
      return;
    // Either of these makes a bad choice only a symptom.
    if (run.result.violates(Invariant::handles) || run.result.violates(Invariant::free_index))
      return;
    const Address address = step.block->address;
    const block_list::Block* taken = block_list::find_at(listing.now.blocks, address);
    if (taken == nullptr) return;
    const Bytes needed = learn(device.granted[taken->group], step.request.bytes, taken->bytes);
    if (listing.before)
      hold_to(block_list::check_best_fit(*listing.before, listing.now, address, needed));
  }

  /// How the subject rounds is its own affair, but a block that has held a request will hold any
  /// smaller one. Returns the smallest that is known to hold this one.
  static Bytes learn(std::map<Bytes, Bytes>& granted, Bytes request_bytes, Bytes block_bytes) {
    auto known = granted.lower_bound(request_bytes);
    if (known != granted.end() && known->second <= block_bytes) return known->second;
    known = granted.insert_or_assign(request_bytes, block_bytes).first;
    while (known != granted.begin() && std::prev(known)->second >= block_bytes)
      granted.erase(std::prev(known));
    return block_bytes;
  }

  std::vector<Device> devices_{app.devices.size()};
};

extern const MakeMonitor watch_listed_best_fit = make_monitor<ListedBestFitMonitor>;

}  // namespace vmmref
