// `tiling`, for a subject that lists its blocks. It fetches the list, and passes it on if it tiles.
#include "oracle/monitors/listed/listed.h"

namespace vmmref {

struct ListedTilingMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return !on.app.traits.config; }
  /// Against one of the reference's, whose snapshot is built for this.
  static constexpr std::size_t kCostOfBlock = 4;

  void after(const Step& step) override {
    run.listing = nullptr;
    if (run.result.violates(Invariant::tiling)) return;
    const int device = step.device();
    std::optional<block_list::Layout> before = std::exchange(latest_.at(device), {});
    // What a failed call has left behind need not be on the subject's books.
    note_failed_free(step);
    const bool is_excused = mock.is_lost(device) || half_freed_.contains(device) ||
                            app.devices.at(device).is_asleep ||
                            run.excuses.memory_bytes(device) != 0;
    // A finding shows at its last operation, however long it is.
    const bool is_due = allowance_.is_due(step.eventful() || run.op_index + 1 == run.op_count);
    if (!is_due || is_excused || run.op_index < run.options.checked_ops) return;
    std::optional<block_list::Layout> layout = fetch(device);
    // Listing the index may itself have tidied the blocks up.
    if (layout && layout->index && block_list::check_free_index(*layout)) layout = fetch(device);
    if (!layout) return;
    allowance_.spend(kCostOfBlock * layout->blocks.size());
    count_judgement();
    if (!layout->segments) layout->segments = finder_.find(layout->blocks, device);
    const block_list::Verdict flaw = block_list::check_tiling(*layout);
    require_no(flaw, {Invariant::tiling, flaw ? flaw->cause : ""});
    latest_.at(device) = layout;
    listing_ = {std::move(*layout), std::move(before)};
    run.listing = &listing_;
  }

  void overlapped(const Step& step) override { note_failed_free(step); }

  void note_failed_free(const Step& step) {
    if (step.kind == Step::Kind::free && !step.status.ok()) half_freed_.insert(step.device());
  }

  std::optional<block_list::Layout> fetch(int device) {
    std::optional<block_list::Layout> layout;
    try {
      layout = app.subject->list_blocks(device);
    } catch (const std::exception& error) {
      require(false, {Invariant::tiling, "unlisted"}, "the blocks could not be listed: {}",
              error.what());
    }
    // A request for 0 bytes may have been given just that.
    const auto is_empty = [](const block_list::Block& block) {
      return block.bytes == 0 && block.state == block_list::State::live;
    };
    if (layout) std::erase_if(layout->blocks, is_empty);
    return layout;
  }

  Allowance allowance_{run.options.thorough};
  SegmentFinder finder_{mock};
  std::vector<std::optional<block_list::Layout>> latest_{app.devices.size()};
  /// The devices on which a free has failed. `no-leak` judges what becomes of its block.
  std::set<int> half_freed_;
  Listing listing_;
};

extern const MakeMonitor watch_listed_tiling = make_monitor<ListedTilingMonitor>;

}  // namespace vmmref
