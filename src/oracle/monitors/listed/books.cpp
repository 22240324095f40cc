// A subject's list of blocks agrees with itself, its index, the application and its statistics.
#include "oracle/monitors/listed/listed.h"

namespace vmmref {

/// For the three invariants that need nothing but the present step's list and statistics.
struct ListedBooksMonitor final : ListMonitor {
  using ListMonitor::ListMonitor;

  void judge(const Step& /*step*/, const Listing& listing) override {
    const block_list::Layout& now = listing.now;
    if (invariant() == Invariant::coalesced) hold_to(block_list::check_coalesced(now));
    if (invariant() == Invariant::free_index && now.index)
      hold_to(block_list::check_free_index(now));
    if (invariant() == Invariant::stats && run.claimed)
      hold_to(block_list::check_allocated(now, run.claimed->allocated_bytes.current));
  }
};

struct ListedOwnersMonitor final : ListMonitor {
  using ListMonitor::ListMonitor;

  void after(const Step& step) override {
    count_empty_blocks(step);
    ListMonitor::after(step);
  }
  void overlapped(const Step& step) override { count_empty_blocks(step); }

  void count_empty_blocks(const Step& step) {
    if (step.block != nullptr && step.request.bytes == 0 && step.block->grant.address != 0) {
      std::size_t& count = unaccounted_.at(step.device());
      step.kind == Step::Kind::free ? --count : ++count;
    }
  }

  void judge(const Step& step, const Listing& listing) override {
    std::vector<block_list::Range> owned;
    for (const auto& [address, block] : app.by_address) {
      if (block->request.device == step.device()) owned.push_back({address, block->request.bytes});
    }
    hold_to(block_list::check_live_blocks(listing.now, owned, unaccounted_.at(step.device())));
  }

  /// By device, the pointers that requests for 0 bytes hold. Each may have a live block.
  std::vector<std::size_t> unaccounted_ = std::vector<std::size_t>(app.devices.size());
};

extern const MakeMonitor watch_listed_books = make_monitor<ListedBooksMonitor>;
extern const MakeMonitor watch_listed_owners = make_monitor<ListedOwnersMonitor>;

}  // namespace vmmref
