#include "oracle/run/team.h"

#include "oracle/threads/race_detector.h"
#include "program/declarations.h"

namespace vmmref {
namespace {

Field::Value value_of(const Op& op, Field::Type type) {
  const Field* field = declaration_of(op).field(type);
  return field != nullptr ? field->get(op) : std::nullopt;
}

Field::Value block_in(const Op& op) {
  const Field::Value live = value_of(op, Field::Type::live_block);
  return live ? live : value_of(op, Field::Type::new_block);
}

std::uint64_t pool_in(const Op& op) { return value_of(op, Field::Type::pool).value_or(0); }

/// The legacy stream lives on.
bool retires(const Op& op) {
  const auto* on = std::get_if<op::OnStream>(&op);
  return on != nullptr && on->action == op::OnStream::Action::retire && on->stream != 0;
}

/// Whether an application would not let the two overlap, whichever is first.
bool excludes(const Op& one, const Op& other) {
  return (block_in(one) && block_in(one) == block_in(other)) ||
         (pool_in(one) != 0 &&
          (pool_in(one) == pool_in(other) || std::holds_alternative<op::LeavePool>(other))) ||
         (retires(one) && (block_in(other) || value_of(other, Field::Type::stream)));
}

bool can_overlap(const Op& op) { return (declaration_of(op).during & kBesideOthers) != 0; }

}  // namespace

Team::~Team() {
  // In a child, the subject's destructors could only hide the violation behind a crash.
  if (app_.traits.is_hosted || app_.is_abandoned || scheduler_.has_calls_under_way()) return;
  try {
    for (auto& [number, member] : members_) end(member);
  } catch (...) {
    app_.is_abandoned = true;
  }
}

bool Team::is_busy() const {
  return std::ranges::any_of(members_, [](const auto& each) { return each.second.op.has_value(); });
}

void Team::order(const Op& op, bool has_ended) {
  if (!threads::race_detector::is_present) return;
  const auto pass = [&](int kind, std::uint64_t number) {
    threads::race_detector::order(threads::self->is_ignored, has_ended, &keys_[{kind, number}]);
  };
  // An operation that runs alone comes after all earlier ones, and before all later ones.
  const bool is_alone = !can_overlap(op) || retires(op) || app_.traits.limits.lifo;
  if (is_alone || has_ended) pass(0, 0);
  if (is_alone || !has_ended) pass(0, 1);
  if (const Field::Value block = block_in(op)) pass(1, *block);
  if (pool_in(op) != 0 || std::holds_alternative<op::LeavePool>(op)) pass(2, 0);
}

bool Team::work(Member& member) {
  if (member.must_end) return false;
  try {
    order(member.op.value(), false);
    member.job();
    order(member.op.value(), true);
  } catch (...) {
    failure_ = std::current_exception();
  }
  if (Stint* stint = app_.stint()) stint->end = scheduler_.stamp();
  member.op.reset();
  return true;
}

void Team::after_turn() {
  if (failure_) std::rethrow_exception(failure_);
  if (is_busy()) return;
  if (app_.is_overlapped) app_.review();
  app_.stints.clear();
}

void Team::give_turn(Member& member, std::uint32_t pause) {
  member.thread->points_to_pause = pause;
  scheduler_.run(*member.thread);
  member.thread->points_to_pause = 0;
  if (member.op && !failure_) scheduler_.run_own_threads();
  after_turn();
}

void Team::finish(Member& member) {
  if (!member.op) return;
  scheduler_.run_until([&] { return !member.op || failure_; }, member.thread);
  after_turn();
}

void Team::finish_operations() {
  for (auto& [number, member] : members_) finish(member);
}

void Team::end(Member& member) {
  member.must_end = member.thread->was_woken = true;
  scheduler_.join(*member.thread);
}

void Team::disband() {
  finish_operations();
  while (!members_.empty()) {
    current_ = members_.begin()->first;
    for (int device = 0; device < std::ssize(app_.devices); ++device) {
      const Op leave = op::LeavePool{device};
      while (app_.innermost_scope(device, current_) != 0)
        run(leave, 0, true, [&] { app_.run({&leave, 1}); });
    }
    const auto node = members_.extract(members_.begin());
    app_.as_step([&] { end(node.mapped()); });
  }
  current_ = app_.thread_count = 0;
}

void Team::switch_to(const op::Thread& op) {
  // A capture must end on the thread that began it.
  if (app_.capture != nullptr) return;
  if (op.number == 0) return disband();
  current_ = op.number;
  pause_ = op.pause.value_or(0);
  const auto found = members_.find(current_);
  if (found != members_.end() && found->second.op)
    give_turn(found->second, std::exchange(pause_, 0));
}

void Team::run(const Op& op, std::size_t op_index, bool alone, std::function<void()> job) {
  if (current_ == 0) return job();
  Member& member = members_[current_];
  if (member.thread == nullptr) {
    member.thread = &scheduler_.start(current_, [this, &member] { return work(member); });
    ++app_.thread_count;
  }
  alone |= !can_overlap(op) || app_.traits.limits.lifo || app_.capture != nullptr;
  finish(member);
  for (auto& [number, other] : members_) {
    if (other.op && (alone || excludes(op, *other.op) || excludes(*other.op, op))) finish(other);
  }
  if (is_busy()) app_.overlap();
  if (!alone) app_.stints.push_back({op_index, current_, scheduler_.stamp()});
  member.op = op;
  member.job = std::move(job);
  member.thread->was_woken = true;
  const std::uint32_t pause = std::exchange(pause_, 0);
  alone ? finish(member) : give_turn(member, pause);
}

}  // namespace vmmref
