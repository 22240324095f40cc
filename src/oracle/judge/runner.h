// The one runner. Properties, fuzzers, sweeps, `replay` and `check` are thin callers of it.
#pragma once

#include "oracle/judge/execute.h"
#include "oracle/monitors/inside/inside.h"
#include "oracle/run/team.h"

namespace vmmref {

/// Joins an interpreter to the monitors, and collects what they find.
class Runner : Interpreter::Listener {
 public:
  /// The program must outlive the runner.
  Runner(const Program& program, const SubjectFactory& factory, RunOptions options = {});

  /// Runs the next operation. False if there is none, or nothing more can run after it.
  bool step();
  /// Takes the figures; then, if `closing`, frees and trims all with faults off, and lets each
  /// monitor close. Nothing may follow.
  RunResult finish(bool closing = true);

  Interpreter& app() { return app_; }
  const std::vector<Violation>& violations() const { return result_.violations; }

 private:
  /// Unwinds the interpreter, and any call to the subject that is under way, after a violation.
  struct Stopped {};

  void begin(Step& step) override;
  void end(Step& step) override;
  void worked(Step& step) override;
  void resumed(Step& step) override;
  void stuck(const std::string& thread) override;
  void called(const CallRecord& call) override;
  /// Calls `hook` with each monitor, and the inside checks with the scene. Keeps what they throw.
  /// While calls overlap, most are only told of the step that has `ended`.
  template <class Hook>
  void tell(Hook&& hook, const Scene* scene = nullptr, const Step* ended = nullptr);
  /// False if the run has been stopped.
  bool attempt(const auto& action);
  void perform(std::span<const Op> ops, std::size_t op_index);
  void play(std::span<const Op> ops, std::size_t index, const std::function<bool()>& go_on = {});
  void add(const std::vector<Op>& ops, const std::function<bool()>& go_on = {});
  void follow_refusal();
  void close();
  Violation here(Violation violation) const;

  const Program& program_;
  const RunOptions options_;
  RunResult result_;
  std::size_t op_index_ = 0;
  std::vector<Added> added_;
  bool is_adding_ = false;
  Interpreter app_;
  /// Only for a program with threads.
  std::optional<Team> team_;
  Excuses excuses_;
  Inspector inspector_;
  Watched watched_;
  /// By row. Null for an inside check, and for one that is not for this subject.
  std::vector<std::unique_ptr<Monitor>> monitors_;
  const std::span<const MonitorRow> rows_ = monitor_rows();
};

/// What the `expect` line claims and is not so, unless it is about a violation.
std::vector<std::string> unmet_claims(const op::Expect& expect, const Watched& run);
void judge_expected_violations(const Program& program, RunResult& result);

}  // namespace vmmref
