// A request that overlaps other operations is judged by the orders in which they could have come
// one by one. If each of those serves it, it must not fail, which is part of `honest-oom`. If each
// serves it at once, it must not sleep until a deadline: that is a lost wake-up, in `terminates`.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct OrdersMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return on.app.is_threaded; }
  static constexpr std::size_t kMostRequests = 2;

  void after(const Step& step) override {
    if (step.overslept_at != 0) run.result.overslept_op = run.op_index;
    if (step.is_review) return note_rivalries();
    Stint* stint = app.stint();
    if (stint == nullptr) return;
    stint->is_disturbed |= step.faulted || step.interrupted || app.deferred_frees != 0;
    bool saw_pending_work = false;
    for (const CallRecord& call : step.calls) {
      saw_pending_work |= call.result == Result::not_ready;
      stint->moved_memory |= call.result == Result::success &&
                             (call.call == Call::create || call.call == Call::release ||
                              call.call == Call::allocate || call.call == Call::free);
    }
    // A probe holds its block between two calls.
    stint->moved_memory |= stint->was_served;
    if (!step.is_request()) return;
    stint->is_request = true;
    stint->was_served = step.placed();
    stint->step = run.steps;
    // Nobody signals the end of work on a stream.
    stint->overslept_at = saw_pending_work ? 0 : step.overslept_at;
    const Bytes room = mock.config().capacity_bytes;
    stint->is_in_doubt =
        step.placed() ? stint->overslept_at != 0
                      : is_oom(step.status) &&
                            step.request.bytes <= room - app.devices.at(step.device()).live_bytes;
  }

  void note_rivalries() {
    const std::vector<Stint> stints = std::exchange(app.stints, {});
    if (run.options.inquiry || std::ranges::any_of(stints, &Stint::is_disturbed)) return;
    for (std::size_t i = 0; i < stints.size(); ++i) {
      // One that was served in the end is the likelier fault, and far rarer.
      const std::size_t most = kMostRequests * (stints[i].was_served ? 2 : 1);
      if (!stints[i].is_in_doubt || run.result.rivalries.size() >= most) continue;
      Violation where = run.here();
      where.step = stints[i].step;
      run.result.rivalries.push_back({where, stints, i});
    }
  }
};

extern const MakeMonitor watch_orders = make_monitor<OrdersMonitor>;

namespace {

/// Whether every order that the stamps allow passes the test. False if they are too many to try.
bool in_every_order(std::vector<Stint> stints,
                    const std::function<bool(const std::vector<Stint>&)>& passes) {
  constexpr std::size_t kMostOperations = 6;
  constexpr int kMostOrders = 24;
  if (stints.size() > kMostOperations) return false;
  int orders = 0;
  do {
    bool is_possible = true;
    for (auto one = stints.begin(); one != stints.end(); ++one)
      is_possible &=
          std::none_of(one, stints.end(), [&](auto& later) { return later.end < one->begin; });
    if (is_possible && (++orders > kMostOrders || !passes(stints))) return false;
  } while (std::ranges::next_permutation(stints, {}, &Stint::begin).found);
  return true;
}

class Arbiter {
 public:
  Arbiter(const Program& program, const Rivalry& rivalry, const RunTwin& execute)
      : program_(program),
        stints_(rivalry.stints),
        own_(stints_.at(rivalry.index)),
        execute_(execute) {}

  /// While another call is taking or giving back memory, that is of use to nobody.
  bool met_memory_in_transit() const {
    const bool may_have = std::ranges::any_of(stints_, [&](const Stint& other) {
      return &other != &own_ && other.was_split && other.moved_memory;
    });
    if (!may_have || own_.overslept_at == 0) return may_have;
    // That explains no long sleep if the request needed what was freed meanwhile.
    std::vector<Stint> requests = rivals();
    std::erase_if(requests, [](const Stint& each) { return !each.is_request; });
    return !requests.empty() && is_served_in(requests);
  }

  bool is_served_if_made_again() const {
    Program twin = up_to(stints_.back().op_index + 1);
    Op again = program_.ops.at(own_.op_index);
    if (const auto* alloc = std::get_if<op::Alloc>(&again))
      again = op::Probe{alloc->bytes, alloc->device, alloc->stream, alloc->pool};
    twin.ops.insert(twin.ops.end(), {op::Thread{own_.thread}, again});
    return serves(twin, {twin.ops.size() - 1});
  }

  bool is_served_in_every_order() const {
    const std::vector<Stint> all = rivals();
    const auto ends_work = [&](const Stint& each) {
      return std::holds_alternative<op::OnStream>(program_.ops.at(each.op_index));
    };
    if (all.empty() || (own_.overslept_at != 0 && std::ranges::any_of(all, ends_work)))
      return false;
    return in_every_order(all,
                          [&](const std::vector<Stint>& order) { return is_served_in(order); });
  }

 private:
  /// A request that has overslept comes after what had ended by then; and if it failed in the end,
  /// after those too that had only tried, and may have changed something. Any other is among them.
  std::vector<Stint> rivals() const {
    std::vector<Stint> all = stints_;
    std::erase_if(all, [&](const Stint& each) {
      return own_.overslept_at != 0 &&
             (each.op_index == own_.op_index ||
              (own_.was_served ? each.end : each.begin) > own_.overslept_at);
    });
    return all;
  }

  /// Ours, and each other that was served.
  bool is_served_in(std::vector<Stint> order) const {
    if (own_.overslept_at != 0) order.push_back(own_);
    Program twin = up_to(stints_.front().op_index);
    std::vector<std::size_t> requests;
    for (const Stint& stint : order) {
      if (stint.was_served || stint.op_index == own_.op_index)
        requests.push_back(twin.ops.size() + 1);
      twin.ops.insert(twin.ops.end(),
                      {op::Thread{stint.thread}, program_.ops.at(stint.op_index), op::Settle{}});
    }
    return serves(twin, requests);
  }

  /// Nothing overlaps the `settle` that ends it.
  Program up_to(std::size_t end) const {
    Program twin = program_;
    twin.ops.resize(end, op::Heal{});
    twin.ops.emplace_back(op::Settle{});
    return twin;
  }

  /// And, if ours has overslept, the last of them without doing so.
  bool serves(const Program& twin, const std::vector<std::size_t>& requests) const {
    const RunResult run = execute_(twin);
    return !run.stopped && run.errors == 0 &&
           std::ranges::find_first_of(run.oom_ops, requests) == run.oom_ops.end() &&
           (own_.overslept_at == 0 || run.overslept_op < requests.back());
  }

  const Program& program_;
  const std::vector<Stint>& stints_;
  const Stint& own_;
  const RunTwin& execute_;
};

}  // namespace

void settle_rivalries(const Program& program, RunResult& result, const RunTwin& execute) {
  for (const Rivalry& rivalry : std::exchange(result.rivalries, {})) {
    const Stint& own = rivalry.stints.at(rivalry.index);
    const Arbiter arbiter(program, rivalry, execute);
    if (arbiter.met_memory_in_transit()) continue;
    ++result.orders_judged;
    if ((!own.was_served && !arbiter.is_served_if_made_again()) ||
        !arbiter.is_served_in_every_order())
      continue;
    const std::string request = fmt::format(
        "`{}` on thread {}", to_text(program.ops.at(own.op_index), program), own.thread);
    Violation violation = rivalry.where;
    violation.invariant = own.overslept_at != 0 ? Invariant::terminates : Invariant::honest_oom;
    violation.way = own.overslept_at != 0 ? "lost-wake-up" : "overlap";
    violation.message =
        request + (own.overslept_at != 0
                       ? " slept until its deadline, though another thread had made room for it"
                       : " failed, though every order of the overlapping calls serves it");
    result.add(violation);
  }
}

}  // namespace vmmref
