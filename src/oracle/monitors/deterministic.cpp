// `deterministic`, if it is claimed: the same program picks the same blocks when the driver hands
// out its addresses from the other end.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct DeterministicMonitor final : Monitor {
  using Monitor::Monitor;
  /// An inquiry would make the run differ from its twin, and so may a schedule.
  static bool is_for(const Watched& on) {
    return on.app.traits.claims.deterministic && !on.options.inquiry && !on.app.is_threaded;
  }

  void after(const Step& step) override {
    for (const CallRecord& call : step.calls) {
      const bool acquired = call.call == Call::reserve || call.call == Call::allocate;
      if (acquired && call.result == Result::success) ranges_[call.address] = ++count_;
      driver_refusals_ += call.result == Result::out_of_memory ? 1 : 0;
    }
    if (!step.is_request() || run.op_index >= run.op_count) return;
    Pick pick{.op_index = run.op_index, .step = run.steps, .driver_refusals = driver_refusals_};
    if (const auto range = step.placed() ? mock.range_at(step.block->address) : std::nullopt) {
      // One that it acquired while it was set up is numbered when it is first used.
      const auto [entry, is_new] = ranges_.try_emplace(range->begin, count_ + 1);
      count_ += is_new ? 1 : 0;
      pick.range = entry->second;
      pick.offset = step.block->address - range->begin;
    }
    run.result.picks.push_back(pick);
  }

  /// By the start of each reservation and each block of cuMemAlloc, its number.
  std::map<Address, std::uint64_t> ranges_;
  std::uint64_t count_ = 0;
  std::uint64_t driver_refusals_ = 0;
};

extern const MakeMonitor watch_deterministic = make_monitor<DeterministicMonitor>;

void settle_picks(const Program& program, RunResult& result, const RunTwin& execute) {
  const std::vector<Pick> own = std::exchange(result.picks, {});
  if (own.empty()) return;
  Program twin = program;
  twin.driver.descending_addresses = !twin.driver.descending_addresses;
  const std::vector<Pick> other = execute(twin).picks;
  const auto text = [](const Pick& pick) {
    return pick.range == 0 ? "no block"
                           : fmt::format("offset {} of its range {}", pick.offset, pick.range);
  };
  for (std::size_t i = 0; i < std::min(own.size(), other.size()); ++i) {
    // What the driver has room for may depend on where it put things.
    if (own[i].driver_refusals != other[i].driver_refusals) return;
    ++result.judged[static_cast<int>(Invariant::deterministic)];
    if (own[i].range == other[i].range && own[i].offset == other[i].offset) continue;
    return result.add(
        {.invariant = Invariant::deterministic,
         .message = fmt::format("this request gets {}, and {} if the driver's addresses run the "
                                "other way",
                                text(own[i]), text(other[i])),
         .op_index = own[i].op_index,
         .step = own[i].step});
  }
}

}  // namespace vmmref
