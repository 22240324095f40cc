// `honest-oom`, from outside: a request that fails with no fault fails again, and also after a
// trim.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct HonestOomMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return !on.app.traits.config; }

  void after(const Step& step) override {
    // Another thread has other scopes, and may have a cache of its own.
    if (thread_ != Interpreter::thread()) refused_.reset();
    thread_ = Interpreter::thread();
    const std::optional<op::Probe> refused = std::exchange(refused_, {});
    if (step.kind == Step::Kind::trim && !step.faulted && refused &&
        refused->device == step.device()) {
      refused_ = refused;
      trimmed_ = true;
    }
    if (!step.is_request()) return;
    const bool trimmed = std::exchange(trimmed_, false);
    // In a capture it may neither wait nor give memory back.
    if (is_oom(step.status) && !step.faulted && app.capture == nullptr &&
        !mock.is_lost(step.device())) {
      refused_ = step.block->asked;
      refusing_step_ = run.steps;
      reason_ = reason_for(step.status);
    }
    if (step.block->asked != refused) return;
    count_judgement();
    require(!step.placed(), {Invariant::honest_oom, trimmed ? "trim" : "retry", 0, refusing_step_},
            "a request for {} bytes failed, and succeeded {}{}", step.request.bytes,
            trimmed ? "after a trim" : "when it was simply made again", reason_);
  }

  void overlapped(const Step& /*step*/) override { refused_.reset(); }

  void done(const Op& op) override {
    // Whatever else happens may be a reason for another answer.
    if (!std::get_if<op::Alloc>(&op) && !std::get_if<op::Probe>(&op) &&
        !std::get_if<op::Expect>(&op) && !std::get_if<op::Maintain>(&op))
      refused_.reset();
  }

  std::vector<Op> inquiry() override {
    if (!refused_) return {};
    std::vector<Op> ops{*refused_};
    const auto then = [&](const std::vector<Op>& more) {
      ops.insert(ops.end(), more.begin(), more.end());
    };
    if (traits.abilities.trim) then({op::Maintain{.device = refused_->device}, *refused_});
    // The closing checks come after the pool's release, so fresh_start.cpp gets its chance here.
    if (refused_->pool == 0 || !app.blocks.empty()) return ops;
    then(run.releases(*refused_));
    then(app.waits_due());
    then(run.trim());
    then({*refused_});
    return ops;
  }

  std::optional<op::Probe> refused_;
  std::uint64_t refusing_step_ = 0;
  std::string reason_;
  bool trimmed_ = false;
  int thread_ = 0;
};

extern const MakeMonitor watch_honest_oom = make_monitor<HonestOomMonitor>;

}  // namespace vmmref
