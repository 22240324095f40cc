// `legal-calls` and `ordered`: the mock has noted no misuse, and no race. Whichever of the two a
// step's first note without an excuse is about is broken.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct NotesMonitor final : Monitor {
  using Monitor::Monitor;

  void after(const Step& step) override {
    if (invariant() == Invariant::ordered || !step.calls.empty()) count_judgement();
    worked(step);
  }

  void worked(const Step& step) override {
    const auto note = std::ranges::find_if(
        step.notes, [&](const Note& each) { return !run.excuses.covers(each); });
    const auto kind = invariant() == Invariant::ordered ? Note::Kind::race : Note::Kind::misuse;
    if (note == step.notes.end() || note->kind != kind) return;
    // A note starts with the call that it is about, or with "a write", "a copy" or the like.
    const std::string text = note->text.substr(note->text.starts_with("a ") ? 2 : 0);
    throw Violation{invariant(), note->text, 0, text.substr(0, text.find_first_of(" :"))};
  }
};

extern const MakeMonitor watch_notes = make_monitor<NotesMonitor>;

}  // namespace vmmref
