// `no-leak`, from outside: a trim with nothing live gives all memory back, and memory, addresses
// and events do not go on growing as the same operations are repeated.
#include <bit>

#include "oracle/monitors/monitor.h"

namespace vmmref {

struct NoLeakMonitor final : Monitor {
  using Monitor::Monitor;
  /// Pools of events and addresses may fill up at first. They must have stopped by half of this.
  static constexpr std::uint32_t kLaps = 1024;

  void after(const Step& step) override {
    op_faulted_ |= step.faulted;
    if (!step.is_request() || traits.config) return;
    const op::Probe asked{step.request.bytes, step.device(), step.block->asked.stream};
    if (step.placed() && asked.bytes > largest_.bytes) largest_ = asked;
    if (!step.placed() && !step.faulted) refused_ = asked;
    refusals_ += step.placed() ? 0 : 1;
  }

  void done(const Op& op) override {
    const auto* trim = std::get_if<op::Maintain>(&op);
    if (std::exchange(op_faulted_, false) || trim == nullptr || !traits.abilities.trim ||
        trim->action != op::Maintain::Action::trim || !app.blocks.empty() ||
        !run.releases().empty())
      return;
    // A thread may keep a cache of its own until it ends.
    if (app.thread_count != 0) return;
    // One trim may serve every device, and wait on only one.
    if (app.devices.size() > 1 && (trim->device || (!traits.config && !app.is_at_rest()))) return;
    count_judgement();
    for (int device = 0; device < std::ssize(app.devices); ++device) {
      Bytes held = mock.ledger(device).held_bytes;
      held -= std::min(held, run.excuses.memory_bytes(device));
      require(held == 0 || mock.is_lost(device), Invariant::no_leak,
              "with everything freed and trimmed, device {} still holds {} bytes", device, held);
    }
  }

  void lapped(std::uint32_t lap, std::uint32_t of) override {
    const std::uint64_t refusals = std::exchange(refusals_, 0);
    if (lap == 0) return;
    const Ledger now = total();
    const bool restarts = lap == 1 || !app.is_at_rest() || faults_ != mock.faults_fired();
    if (restarts) laps_ = {now, refusals};
    faults_ = mock.faults_fired();
    for (const auto field : {&Ledger::held_bytes, &Ledger::address_bytes, &Ledger::events}) {
      laps_.grew |= now.*field > laps_.highest.*field;
      laps_.highest.*field = std::max(laps_.highest.*field, now.*field);
    }
    // A leak may fill the device or its addresses, after which it cannot grow.
    const bool filled = refusals > laps_.refusals && (laps_.grew || laps_.streak != 0);
    // Each look is at twice as many laps, so that a leak shows however seldom a lap has it.
    if ((!std::has_single_bit(++laps_.count) || laps_.count == 1) && !filled) return;
    laps_.streak = std::exchange(laps_.grew, false) ? laps_.streak + 1 : 0;
    count_judgement();
    const std::uint32_t needed = run.options.hasty && of >= kLaps ? 16 : kLaps;
    // Users store ids, and a leak that soon fills a subject with no trim has the plain one.
    const char* cause = filled && !traits.abilities.trim && laps_.count <= 72 ? "" : "growth";
    require(!filled && (laps_.count < needed || laps_.streak < 2), {Invariant::no_leak, cause},
            "the same cycle of allocate and free takes ever more: now {} bytes of memory, {} of "
            "addresses and {} events",
            now.held_bytes, now.address_bytes, now.events);
  }

  void close() override {
    const Ledger held = total();
    const bool patient = run.options.patient && !traits.config;
    run.result.leaks_checked = traits.abilities.trim;
    for (int device = 0; device < std::ssize(app.devices); ++device) {
      run.result.leaks_checked &= !mock.is_lost(device) && run.excuses.memory_bytes(device) == 0;
      if (mock.is_lost(device) || run.result.violates(Invariant::no_leak) ||
          (held.address_bytes + held.events + held.held_bytes == 0 && !patient))
        continue;
      run_cycles(cycles(device, false), patient);
      // A large leak can fill the device before the laps have begun, so this comes second.
      if (!traits.abilities.trim && largest_.bytes != 0 && largest_.device == device &&
          !run.result.violates(Invariant::no_leak))
        run_cycles(cycles(device, true), patient);
    }
  }

  void run_cycles(const std::vector<Op>& ops, bool patient) {
    // Beside a lost device no lap ends at rest, so laps_.count would never get there.
    std::uint32_t lap = 0;
    run.add(ops, [&] {
      const bool is_early = ++lap < (patient ? kLaps / 4 : 2);
      return !run.result.violates(Invariant::no_leak) && (is_early || laps_.streak != 0);
    });
  }

  std::vector<Op> cycles(int device, bool with_largest) const {
    constexpr BlockId kBlock = ~BlockId{0};
    std::vector<Op> ops{op::Alloc{kBlock, std::min(1 * MiB, mock.config().capacity_bytes), device},
                        op::Use{kBlock, 1}, op::Free{kBlock}};
    // A request that fails may leave something behind each time.
    if (refused_.bytes != 0 && refused_.device == device) ops.emplace_back(refused_);
    std::set<StreamId> streams{0, 1, refused_.stream};
    if (with_largest) {
      ops.emplace_back(largest_);
      streams.insert(largest_.stream);
    }
    for (const StreamId stream : streams)
      ops.emplace_back(op::OnStream{op::OnStream::Action::sync, device, stream});
    if (traits.abilities.trim) ops.emplace_back(op::Maintain{});
    ops.emplace_back(op::Repeat{kLaps, static_cast<std::uint32_t>(ops.size())});
    std::vector<Op> all = app.waits_due();
    all.insert(all.end(), ops.begin(), ops.end());
    return all;
  }

  Ledger total() const {
    Ledger sum;
    for (int device = 0; device < std::ssize(app.devices); ++device) {
      const Ledger each = mock.ledger(device);
      sum = {sum.held_bytes + each.held_bytes, sum.address_bytes + each.address_bytes,
             sum.events + each.events};
    }
    return sum;
  }

  /// Of the laps in a row that ended at rest and met no fault.
  struct {
    Ledger highest;
    /// In the first of them.
    std::uint64_t refusals = 0;
    std::uint32_t count = 0;
    /// Whether anything has grown since the last look, and at how many looks in a row it had.
    bool grew = false;
    int streak = 0;
  } laps_;
  std::uint64_t faults_ = 0;
  bool op_faulted_ = false;
  /// The largest request that was served, and the last that was not.
  op::Probe largest_, refused_;
  std::uint64_t refusals_ = 0;
};

extern const MakeMonitor watch_no_leak = make_monitor<NoLeakMonitor>;

}  // namespace vmmref
