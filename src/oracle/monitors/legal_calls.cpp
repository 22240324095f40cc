// `legal-calls`: the mock has noted no misuse.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct LegalCallsMonitor final : Monitor {
  using Monitor::Monitor;

  void after(const Step& step) override {
    if (!step.calls.empty()) count_judgement();
    worked(step);
  }
  void worked(const Step& step) override { require_no_note(step, Note::Kind::misuse, run.excuses); }
};

std::unique_ptr<Monitor> watch_legal_calls(Watched& run, Invariant invariant) {
  return std::make_unique<LegalCallsMonitor>(run, invariant);
}

void require_no_note(const Step& step, Note::Kind kind, const Excuses& excuses) {
  const auto note = std::find_if(step.notes.begin(), step.notes.end(),
                                 [&](const Note& each) { return !excuses.covers(each); });
  if (note == step.notes.end() || note->kind != kind) return;
  // A note starts with the call that it is about, or with "a write", "a copy" or the like.
  const std::string text = note->text.substr(note->text.starts_with("a ") ? 2 : 0);
  throw Violation{kind == Note::Kind::race ? Invariant::ordered : Invariant::legal_calls,
                  note->text, 0, text.substr(0, text.find_first_of(" :"))};
}

}  // namespace vmmref
