// `dry-run`: the answer is yes exactly if the same requests, made next, all succeed.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct DryRunMonitor final : Monitor {
  using Monitor::Monitor;

  void before(const Step& step) override {
    if (step.kind != Step::Kind::dry_run) return;
    // Another process that wants more than is left takes whatever the batch gives back on its way.
    is_contested_ = app.deferred_frees != 0 || (app.devices.at(step.device()).occupied_bytes != 0 &&
                                                mock.creatable_bytes(step.device()) == 0);
    faults_ = mock.faults_fired();
  }

  void after(const Step& step) override {
    if (step.kind != Step::Kind::dry_run || !step.fits || is_contested_) return;
    remaining_ = step.batch;
    fits_ = *step.fits;
    all_fitted_ = true;
  }

  void overlapped(const Step& /*step*/) override { remaining_ = 0; }

  void done(const Op& op) override {
    if (remaining_ == 0 || !std::holds_alternative<op::Alloc>(op)) return;
    all_fitted_ &= app.last.status.ok();
    if (--remaining_ != 0 || mock.faults_fired() != faults_) return;
    count_judgement();
    require(fits_ == all_fitted_, Invariant::dry_run,
            "the dry run said that the batch would {}, and it {}", fits_ ? "fit" : "not fit",
            all_fitted_ ? "did" : "did not");
  }

  std::size_t remaining_ = 0;
  bool is_contested_ = false;
  bool fits_ = false;
  bool all_fitted_ = true;
  std::uint64_t faults_ = 0;
};

extern const MakeMonitor watch_dry_run = make_monitor<DryRunMonitor>;

}  // namespace vmmref
