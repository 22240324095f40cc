// Shows an inside check a true step of the reference, with one thing changed.
#pragma once

#include <gtest/gtest.h>

#include "oracle/monitors/inside/inside.h"
#include "oracle/wrong_allocators.h"

namespace vmmref {

/// All that an inside check goes by.
struct Evidence {
  Step step;
  Snapshot before, after;
  Config config;
  MockDriver& mock;
  /// If the step ran out of memory. Its status is made anew from these two.
  OomReport report{};
  Status::Code code = step.status.code();

  Snapshot::Pool& pool() { return after.pools.at(0); }
  Block& block(std::size_t index) { return pool().blocks.at(index); }
  void add_call(Call call) { step.calls.push_back({call}); }
};

struct Forgery {
  /// Part of the violation's message, or kAllowed.
  std::string_view words;
  void (*forge)(Evidence&);
};
inline constexpr std::string_view kAllowed = "no violation";

/// Judges the program's last step.
class Forger : Interpreter::Listener {
 public:
  Forger(Invariant invariant, const std::string& body, const Forgery& forgery)
      : invariant_(invariant), forgery_(forgery), program_(program_of(body)) {}

  std::string verdict() {
    for (std::span<const Op> ops = program_.ops; !ops.empty(); ops = ops.subspan(1)) {
      is_last_ = ops.size() == 1;
      app_.run(ops);
    }
    return verdict_;
  }

 private:
  void begin(Step& step) override { app_.subject->take_snapshot(before_, step.device()); }
  void worked(Step& /*step*/) override {}
  void called(const CallRecord& /*call*/) override {}
  void resumed(Step& /*step*/) override {}
  void stuck(const std::string& /*thread*/) override {}

  void end(Step& step) override {
    if (!is_last_ || step.kind == Step::Kind::open) return;
    Evidence e{step, before_, {}, *app_.traits.config, app_.mock};
    app_.subject->take_snapshot(e.after, step.device());
    if (is_oom(step.status)) e.report = *step.status.report();
    forgery_.forge(e);
    if (is_oom(step.status)) e.step.status = {e.code, "", e.report};
    try {
      for (const MonitorRow& row : monitor_rows()) {
        const auto* check = std::get_if<InsideCheck*>(&row.monitor);
        if (check != nullptr && row.invariant == invariant_)
          (*check)({e.step, e.after, e.config, e.mock, &e.before, &app_});
      }
      verdict_ = kAllowed;
    } catch (const Violation& violation) {
      verdict_ = violation.message;
    }
  }

  Invariant invariant_;
  Forgery forgery_;
  Program program_;
  Interpreter app_{program_, reference_subject(), nullptr, true, *this};
  Snapshot before_;
  bool is_last_ = false;
  std::string verdict_;
};

/// The true step passes, and each forgery of it gets its verdict.
inline void expect_verdicts(Invariant invariant, const std::string& body,
                            std::vector<Forgery> forgeries) {
  forgeries.insert(forgeries.begin(), {kAllowed, [](Evidence&) {}});
  for (std::size_t i = 0; i < forgeries.size(); ++i) {
    const std::string verdict = Forger(invariant, body, forgeries[i]).verdict();
    EXPECT_NE(verdict.find(forgeries[i].words), std::string::npos)
        << "forgery " << i << " got '" << verdict << "', not '" << forgeries[i].words << "'\n"
        << body;
  }
}

}  // namespace vmmref
