// With nothing live, all work finished and after a trim, a subject serves what a fresh one does. If
// not, that breaks `failure-atomic` where a fault is to blame, and else `honest-oom`.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct FreshStartMonitor final : Monitor {
  using Monitor::Monitor;

  static constexpr std::size_t kMostRequests = 4;

  void before(const Step& step) override {
    // A request for 0 bytes may have been given a block. A private pool may keep memory from all
    // requests but its own, and so may a thread.
    const auto holds_nothing = [&](const auto& entry) {
      return &entry.second == step.block || entry.second.grant.address == 0;
    };
    is_as_new_ = step.kind == Step::Kind::allocate && app.thread_count == 0 &&
                 (trimmed_ || !traits.abilities.trim) && app.by_address.empty() &&
                 std::ranges::all_of(app.blocks, holds_nothing) && app.waits_due().empty() &&
                 run.releases(step.block->asked).empty();
  }

  void after(const Step& step) override {
    const bool faulted = step.faulted;
    trimmed_ &= !faulted && !step.placed() && step.kind != Step::Kind::other;
    trim_failed_ |= faulted || !step.status.ok();
    if (!step.is_request() || (traits.config && mock.faults_fired() == 0)) return;
    if (is_as_new_ && !faulted) count_judgement();
    const op::Probe& asked = step.block->asked;
    if (step.status.ok() || asked.bytes > mock.config().capacity_bytes || is_any_lost()) return;
    if (is_as_new_ && !faulted) return doubt(asked, step.status);
    if ((faulted || !traits.config) && failed_.size() < kMostRequests)
      failed_.push_back({asked.bytes, asked.device, asked.stream});
  }

  void done(const Op& op) override {
    const auto* trim = std::get_if<op::Maintain>(&op);
    trimmed_ |= !std::exchange(trim_failed_, false) && trim != nullptr &&
                trim->action == op::Maintain::Action::trim &&
                (!trim->device || app.devices.size() == 1) && app.is_at_rest() &&
                app.thread_count == 0;
    if (const auto* occupy = std::get_if<op::Occupy>(&op))
      most_occupied_bytes_ = std::max(most_occupied_bytes_, occupy->bytes);
  }

  void close() override {
    // A fault in a free or a trim spoils no request, but may spoil all later ones; and so may an
    // OOM.
    std::vector<op::Probe> requests = failed_;
    for (int device = 0; device < std::ssize(app.devices); ++device) {
      if (!traits.config && mock.faults_fired() + run.result.ooms != 0)
        requests.push_back({256, device});
    }
    for (const op::Probe& request : is_any_lost() ? std::vector<op::Probe>{} : requests) {
      if (!trimmed_) run.add(app.waits_due(), {});
      if (!trimmed_) run.add(run.trim(), {});
      run.add({request}, {});
      run.add(app.waits_due(), {});
      run.add(run.trim(), {});
    }
  }

  /// A lost device keeps its addresses, so not even the others are as good as new.
  bool is_any_lost() const {
    for (int device = 0; device < std::ssize(app.devices); ++device) {
      if (mock.is_lost(device)) return true;
    }
    return false;
  }

  void doubt(const op::Probe& asked, const Status& refusal) {
    std::vector<Doubt>& doubts = run.result.doubts;
    if (doubts.size() == kMostRequests || std::ranges::count(doubts, asked, &Doubt::request) != 0)
      return;
    Doubt doubt{run.here(),
                asked,
                app.devices.at(asked.device).occupied_bytes,
                0,
                mock.faults_fired() != 0,
                app.settings_given};
    if (!traits.config) doubt.where.message = reason_for(refusal);
    // What it holds may have been sized when the device was fuller. What a fault left is a leak.
    const Bytes held = mock.ledger(asked.device).charged_bytes;
    if (held != 0) doubt.memory_bytes = most_occupied_bytes_;
    if (doubt.follows_fault) doubt.memory_bytes += held;
    for (int device = 0; device < std::ssize(app.devices); ++device) {
      if (device != asked.device || !run.result.excuses.empty())
        doubt.address_bytes += mock.ledger(device).address_bytes;
    }
    doubts.push_back(doubt);
  }

  /// Whether the present request finds nothing live or unfinished, and a trim since that is so.
  bool is_as_new_ = false;
  bool trimmed_ = false;
  bool trim_failed_ = false;
  Bytes most_occupied_bytes_ = 0;
  /// To be made again at the end.
  std::vector<op::Probe> failed_;
};

extern const MakeMonitor watch_fresh_start = make_monitor<FreshStartMonitor>;

void settle_doubts(const Program& program, RunResult& result, const RunTwin& execute) {
  const auto serves_last = [&](const Program& twin) { return execute(twin).served_last(twin); };
  for (const Doubt& doubt : result.doubts) {
    Program twin = program;
    twin.ops.clear();
    for (const std::string& settings : doubt.settings)
      twin.ops.emplace_back(op::Configure{settings});
    twin.ops.insert(twin.ops.end(),
                    {op::Occupy{doubt.memory_bytes, doubt.request.device}, doubt.request});
    twin.driver.address_bytes -= doubt.address_bytes;
    // Without a fault, a leak is reason enough.
    const bool leaks = result.violates(Invariant::no_leak);
    if (result.stopped || (leaks && !doubt.follows_fault) || !serves_last(twin)) continue;
    twin = expanded(program, doubt.where);
    std::erase_if(twin.ops, is_fault);
    const bool stuck = doubt.follows_fault && serves_last(twin);
    Violation violation = doubt.where;
    violation.invariant = stuck ? Invariant::failure_atomic : Invariant::honest_oom;
    violation.way = stuck ? "stuck" : "fresh";
    violation.message =
        fmt::format("with everything freed, finished and trimmed, a request for {} bytes {}{}",
                    doubt.request.bytes,
                    stuck ? "still fails; without the fault it succeeds"
                          : "fails, which a fresh instance serves",
                    doubt.where.message);
    if (stuck || !leaks) return result.add(violation);
  }
}

}  // namespace vmmref
