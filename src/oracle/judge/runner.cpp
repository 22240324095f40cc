#include "oracle/judge/runner.h"

#include "program/operations.h"

namespace vmmref {
namespace {

bool has_function(const Interpreter& app, std::string_view name) {
  const Abilities& has = app.traits.abilities;
  if (name == "trim") return has.trim;
  if (name == "stats") return has.stats;
  if (name == "record_stream") return has.record_stream;
  if (name == "pool_alloc") return has.pools || app.subject->has_function("pool_begin");
  if (name == kThreadsNeed) return app.traits.claims.threads;
  if (name == "enable_peer") return app.has_peers();
  if (name == "claims" && app.traits.claims.best_fit) return true;
  return name.empty() || (name == "free_space" ? has.free_space : app.subject->has_function(name));
}

}  // namespace

Runner::Runner(const Program& program, const SubjectFactory& factory, RunOptions options)
    : program_(program),
      options_(std::move(options)),
      app_(program, factory, options_.gpu, options_.thorough, *this),
      excuses_(program, app_),
      inspector_(app_, options_.thorough),
      watched_{app_, excuses_, result_, options_, std::vector<Stats>(app_.devices.size())} {
  if (app_.scheduler)
    app_.scheduler->spinning_patience =
        std::min(options_.patience / 2, std::chrono::milliseconds(1000));
  if (app_.is_threaded) team_.emplace(app_);
  watched_.op_count = program.ops.size();
  watched_.add = [this](const auto& ops, const auto& go_on) { add(ops, go_on); };
  watched_.here = [this] { return here({}); };
  app_.mock.observe_notes(options_.on_note);
  result_.capacity_bytes = app_.mock.config().capacity_bytes;
  result_.limits = app_.traits.limits;
  // Saved programs carry these limits, and this one changes nothing that a program does.
  result_.limits.peak_omits_rollbacks = program.limits.peak_omits_rollbacks;
  result_.claims = app_.traits.claims;
  result_.settings = app_.traits.settings;
  result_.seen_inside = app_.traits.config.has_value();
  monitors_.reserve(rows_.size());
  for (const MonitorRow& row : rows_) {
    const auto* make = std::get_if<MakeMonitor>(&row.monitor);
    monitors_.push_back(make != nullptr ? (*make)(watched_, row.invariant) : nullptr);
  }
  if (result_.seen_inside) return;
  for (const Need& need : all_needs()) {
    if (!has_function(app_, need.function)) result_.lacks.emplace_back(need.function);
  }
}

Violation Runner::here(Violation violation) const {
  violation.op_index = op_index_;
  violation.added = added_;
  violation.inquiry = options_.inquiry;
  violation.hasty = options_.hasty;
  if (violation.step == 0) violation.step = watched_.steps;
  return violation;
}

template <class Hook>
void Runner::tell(Hook&& hook, const Scene* scene, const Step* ended) {
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const MonitorRow* row = &rows_[i];
    if (app_.is_overlapped && row->overlap == Overlap::waits) {
      if (monitors_[i] && ended != nullptr) monitors_[i]->overlapped(*ended);
      continue;
    }
    try {
      if (monitors_[i]) hook(*monitors_[i]);
      const auto* check = scene != nullptr ? std::get_if<InsideCheck*>(&row->monitor) : nullptr;
      if (check != nullptr && (*check)(*scene)) ++result_.judged[static_cast<int>(row->invariant)];
    } catch (const Violation& violation) {
      if (!result_.violates(violation.invariant)) result_.add(here(violation));
      result_.stopped |= result_.seen_inside || row->harm != Harm::none;
      if (row->harm == Harm::blinds) break;
    }
  }
  if (result_.stopped) throw Stopped{};
}

bool Runner::attempt(const auto& action) {
  try {
    return action(), true;
  } catch (const Stopped&) {
    return false;
  } catch (const threads::Deadlock& deadlock) {
    result_.add(here(
        {Invariant::terminates, deadlock.text, 0, deadlock.has_spinner ? "hang" : "deadlock"}));
    result_.stopped = app_.is_abandoned = true;
    return false;
  }
}

void Runner::stuck(const std::string& thread) {
  if (options_.on_stuck) options_.on_stuck(thread);
}

void Runner::resumed(Step& step) {
  ++watched_.steps;
  if (options_.on_op) options_.on_op(op_index_);
  if (options_.on_step) options_.on_step(step);
}

void Runner::begin(Step& step) {
  resumed(step);
  if (step.kind == Step::Kind::free) excuses_.freeing(*step.block);
  if (op_index_ >= options_.checked_ops) inspector_.before(step);
  tell([&](Monitor& monitor) { monitor.before(step); });
}

void Runner::end(Step& step) {
  if (options_.on_return) options_.on_return();
  result_.operations += step.interrupted || step.is_review ? 0 : 1;
  result_.has_overlapped |= step.is_review;
  excuses_.grant(step, result_.excuses);
  watched_.op_index = op_index_;
  watched_.scene =
      step.thrown || op_index_ < options_.checked_ops ? nullptr : inspector_.after(step);
  tell([&](Monitor& monitor) { monitor.after(step); }, watched_.scene, &step);
  if (!is_adding_ && !step.status.ok() && !is_oom(step.status) && ++result_.errors == 1)
    result_.first_error = Remark{op_index_, step.status.message()};
}

void Runner::worked(Step& step) {
  if (step.status.ok() && step.notes.empty()) return;
  tell([&](Monitor& monitor) { monitor.worked(step); });
}

void Runner::called(const CallRecord& call) {
  const LoggedCall logged{op_index_, call, result_.operations};
  if (options_.on_call) options_.on_call(logged);
  if (options_.log_calls) result_.calls.push_back(logged);
}

void Runner::perform(std::span<const Op> ops, std::size_t op_index) {
  const Op& op = ops.front();
  app_.run(ops);
  const bool asks =
      std::get_if<op::Alloc>(&op) || std::get_if<op::Probe>(&op) || std::get_if<op::Resize>(&op);
  if (asks && !is_adding_ && is_oom(app_.last.status)) {
    ++result_.ooms;
    result_.oom_ops.insert(std::ranges::upper_bound(result_.oom_ops, op_index), op_index);
    result_.last_oom = Remark{op_index, app_.last.status.message()};
    if (!result_.first_oom) result_.first_oom = result_.last_oom;
  }
  tell([&](Monitor& monitor) { monitor.done(op); });
}

void Runner::play(std::span<const Op> ops, std::size_t index, const std::function<bool()>& go_on) {
  const auto* repeat = std::get_if<op::Repeat>(&ops[index]);
  const auto run = [&](std::size_t i) {
    const auto job = [this, rest = ops.subspan(i), at = op_index_] { perform(rest, at); };
    if (!team_) return job();
    const auto* thread = std::get_if<op::Thread>(&ops[i]);
    if (thread == nullptr)
      return team_->run(ops[i], op_index_, is_adding_ || repeat != nullptr, job);
    team_->switch_to(*thread);
    job();
  };
  if (repeat == nullptr) return run(index);
  tell([&](Monitor& monitor) { monitor.lapped(0, repeat->count); });
  for (std::uint32_t lap = 1; lap <= repeat->count && (lap == 1 || !go_on || go_on()); ++lap) {
    for (std::size_t i = index - std::min<std::size_t>(index, repeat->last); i < index; ++i) run(i);
    tell([&](Monitor& monitor) { monitor.lapped(lap, repeat->count); });
    if (options_.hasty && result_.violates(Invariant::no_leak)) break;
  }
}

void Runner::add(const std::vector<Op>& ops, const std::function<bool()>& go_on) {
  is_adding_ = true;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    added_.push_back({op_index_, ops[i]});
    if (options_.on_added) options_.on_added(added_.back());
    play(ops, i, go_on);
  }
  is_adding_ = false;
}

void Runner::follow_refusal() {
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const std::vector<Op> ops = monitors_[i] ? monitors_[i]->inquiry() : std::vector<Op>{};
    result_.inquiries[static_cast<int>(rows_[i].invariant)] |= !ops.empty();
    if (rows_[i].invariant == options_.inquiry) add(ops);
  }
}

bool Runner::step() {
  if (result_.stopped || op_index_ == program_.ops.size()) return false;
  const bool goes_on = attempt([&] {
    const Op& op = program_.ops[op_index_];
    play(program_.ops, op_index_);
    if (const auto* expect = std::get_if<op::Expect>(&op)) {
      for (const std::string& message : unmet_claims(*expect, watched_))
        result_.unmet.push_back({op_index_, message});
    }
    if (!result_.oom_ops.empty() && result_.oom_ops.back() == op_index_) follow_refusal();
  });
  if (!goes_on) return false;
  ++op_index_;
  return !options_.stop_at_oom || result_.ooms == 0;
}

void Runner::close() {
  // Where these are written in, they must not overlap the program's last operations.
  if (team_ && app_.deferred_frees == 0) add({op::Settle{}});
  if (std::any_of(program_.ops.begin(), program_.ops.end(), is_fault)) add({op::Heal{}});
  for (int device = 0; device < std::ssize(app_.devices); ++device) {
    if (app_.devices[device].occupied_bytes != 0) add({op::Occupy{0, device}});
  }
  if (app_.capture != nullptr) add({op::EndCapture{}});
  if (team_) add({op::Thread{}});
  for (int device = 0; device < std::ssize(app_.devices); ++device) {
    if (app_.devices[device].is_asleep) add({op::Sleep{op::Sleep::Action::wake, device}});
  }
  if (app_.deferred_frees != 0) add({op::Settle{}});
  // One trim may serve every device. If it waits on the wrong one, a program's own trim shows that.
  if (!result_.seen_inside && app_.devices.size() > 1) add(app_.waits_due());
  std::set<BlockId, std::greater<>> ids;
  for (const auto& [id, block] : app_.blocks) {
    if (!block.is_due) ids.insert(id);
  }
  for (const BlockId id : ids) add({op::Free{id}});
  add(watched_.releases());
  add(watched_.trim());
  tell([](Monitor& monitor) { monitor.close(); });
}

RunResult Runner::finish(bool closing) {
  if (team_ && !result_.stopped) attempt([&] { team_->finish_operations(); });
  result_.switches = app_.switches;
  result_.peak_requested_bytes = app_.requested.peak;
  result_.driver_calls = app_.mock.calls();
  result_.faults_fired = app_.mock.faults_fired();
  result_.stats = watched_.figures;
  const auto end = [&] {
    if (closing) return close();
    if (team_) team_->switch_to({});
  };
  if (!result_.stopped && !attempt(end)) result_.leaks_checked = false;
  return std::move(result_);
}

}  // namespace vmmref
