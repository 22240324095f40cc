// What the interpreter does differently under a scheduler, and while calls overlap.
#include "oracle/run/interpreter.h"

namespace vmmref {
namespace {

/// Sets Thread::is_in_call for a while.
class InCall {
 public:
  explicit InCall(bool is_in_call) : was_(std::exchange(threads::self->is_in_call, is_in_call)) {}
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
  ~InCall() { threads::self->is_in_call = was_; }

 private:
  bool was_;
};

}  // namespace

std::unique_ptr<threads::Scheduler> Interpreter::make_scheduler() {
  if (!is_threaded && !program_.claims.threads) return nullptr;
  if (mirror_) {
    if (is_threaded) require_no_gpu("thread");
    return nullptr;
  }
  auto made = std::make_unique<threads::Scheduler>(threads::Scheduler::Observer{
      [this](const auto& wait) { around_switch(wait); },
      [this](const threads::Thread& thread) { listener_.stuck(thread.name()); }});
  mock.observe_entries(threads::at_driver);
  if (is_threaded) mock.clock().follow([clock = made.get()] { return clock->now(); });
  return made;
}

std::unique_ptr<Subject> Interpreter::make_subject(const SubjectFactory& factory) {
  if (!scheduler) return factory(driver, program_.config, callbacks());
  std::unique_ptr<Subject> made;
  try {
    const InCall in_call(true);
    threads::in_subject([&] { made = factory(driver, program_.config, callbacks()); });
  } catch (const threads::Deadlock& deadlock) {
    throw InputError("the subject could not be set up: " + deadlock.text);
  }
  return made;
}

void Interpreter::end_subject() {
  if (!scheduler || traits.is_hosted) return;
  try {
    if (!is_abandoned && !scheduler->has_calls_under_way())
      return threads::in_subject([&] { subject.reset(); });
  } catch (const threads::Deadlock&) {  // The run's verdict has been given.
  }
  // Threads have stopped in it for good, so it cannot be destroyed.
  static auto& abandoned = *new std::vector<Subject*>;
  abandoned.push_back(subject.release());
}

Status Interpreter::call_scheduled(Step& step, const std::function<Status()>& action) {
  const std::uint64_t faults = mock.faults_fired();
  Status status;
  if (!scheduler->has_calls_under_way()) scheduler->run_own_threads();
  {
    const InCall in_call(true);
    traits.is_hosted ? (void)(status = action()) : threads::in_subject([&] { status = action(); });
  }
  if (!scheduler->has_calls_under_way()) scheduler->run_own_threads();
  step.overslept_at = std::exchange(threads::self->overslept_at, 0);
  // Calls may share work, and with it a failure.
  step.faulted |= is_overlapped && mock.faults_fired() != faults;
  return status;
}

void Interpreter::as_application(const std::function<void()>& action) {
  if (!scheduler) return action();
  const threads::Ours ours;
  const InCall in_call(false);
  action();
}

void Interpreter::as_step(const std::function<void()>& action) {
  (void)call(Step::Kind::other, 0, [&] { return as_application(action), Status{}; });
}

void Interpreter::around_switch(const std::function<void()>& wait) {
  // What the subject's own threads do is part of the step that is under way, or of the next.
  if (threads::self->is_own || current_ == nullptr) return wait();
  ++switches;
  if (Stint* own = stint()) own->was_split = true;
  Step& step = *std::exchange(current_, nullptr);
  collect(step);
  Last own_last = last;
  const bool was_paused = mock.pause_faults(false);
  wait();
  mock.pause_faults(was_paused);
  last = std::move(own_last);
  current_ = &step;
  listener_.resumed(step);
}

Stint* Interpreter::stint() {
  const auto found = std::ranges::find_if(
      stints, [](const Stint& each) { return each.thread == thread() && each.end == 0; });
  return found != stints.end() ? &*found : nullptr;
}

PoolId Interpreter::innermost_scope(int device, int of_thread) const {
  const std::vector<Scope>& scopes = devices.at(device).scopes;
  const auto found = std::ranges::find(scopes.rbegin(), scopes.rend(), of_thread, &Scope::thread);
  return found != scopes.rend() ? found->pool : 0;
}

void Interpreter::overlap() {
  is_overlapped = true;
  std::erase_if(by_address, [](const auto& entry) {
    return entry.second->is_afloat = entry.second->grant.handle != 0;
  });
}

void Interpreter::review() {
  is_overlapped = false;
  for (int device = 0; device < std::ssize(devices); ++device) {
    std::map<BlockId, Owned*> landed;
    for (auto& [id, block] : blocks) {
      if (block.is_afloat && block.request.device == device) landed[id] = &block;
    }
    Step step{.request = {.device = device}, .is_review = true};
    (void)call_subject(step, [&] {
      as_application([&] {
        for (const auto& [id, block] : landed) {
          block->is_afloat = false;
          by_address.emplace(block->address = subject->address_of(block->grant, device), block);
          step.arrived.emplace_back(block, 0);
        }
      });
      return Status{};
    });
    for (const auto& [id, block] : landed) {
      if (block->tag == Tag{} && block->graph == 0 && !block->is_asleep) write(*block);
    }
  }
}

}  // namespace vmmref
