#include "vmmref/oracle.h"

#include <ostream>

#include "oracle/judge/execute.h"
#include "oracle/monitors/inside/inside.h"
#include "oracle/reference_subject.h"
#include "vmmref/text.h"

namespace vmmref::oracle {
namespace {

Problem problem_at(const Program& program, std::size_t op_index, std::string_view invariant,
                   const std::string& message) {
  if (op_index >= program.ops.size()) return {std::string(invariant), message};
  return {std::string(invariant), message, op_index, to_text(program.ops[op_index], program)};
}

void add_once(Outcome& outcome, Invariant invariant, const std::string& message) {
  outcome.passed = false;
  if (std::ranges::count(outcome.violations, name_of(invariant), &Problem::invariant) != 0) return;
  outcome.violations.push_back({std::string(name_of(invariant)), message});
}

}  // namespace

Outcome run(const Program& program) { return run(program, reference_subject()); }

Outcome run(const Program& program, const SubjectFactory& factory) {
  const RunResult result = run_program(program, in_process(factory));
  Outcome outcome{.passed = result.passed(),
                  .leaks_checked = result.leaks_checked,
                  .operations = result.operations,
                  .ooms = result.ooms};
  for (const Violation& violation : result.violations) {
    outcome.violations.push_back(
        problem_at(program, violation.op_index, name_of(violation.invariant), violation.message));
  }
  for (const Remark& remark : result.unmet) {
    outcome.unmet.push_back(problem_at(program, remark.op_index, "expect", remark.message));
  }
  return outcome;
}

Outcome inspect(MockDriver& mock) {
  Outcome outcome;
  for (const Note& note : mock.take_notes()) {
    const bool race = note.kind == Note::Kind::race;
    add_once(outcome, race ? Invariant::ordered : Invariant::legal_calls, note.text);
  }
  return outcome;
}

Outcome inspect(MockDriver& mock, const Allocator& allocator, const Config& config) {
  Outcome outcome = inspect(mock);
  Snapshot state;
  for (int device = 0; device < mock.config().devices; ++device) {
    allocator.take_snapshot(state, device);
    const Step step{.request = {.device = device}};
    for (InsideCheck* check : {check_tiling, check_coalesced, check_free_index, check_backing}) {
      try {
        check({step, state, config, mock});
      } catch (const Violation& broken) {
        add_once(outcome, broken.invariant, fmt::format("device {}: {}", device, broken.message));
        if (check == check_tiling) break;
      }
    }
  }
  return outcome;
}

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  if (outcome.violations.empty() && outcome.unmet.empty()) return out << "no violation";
  for (const std::vector<Problem>* problems : {&outcome.violations, &outcome.unmet}) {
    for (const Problem& problem : *problems) {
      out << "\n  " << problem.invariant;
      if (problem.op_index) out << ", at '" << printable(problem.operation) << "'";
      out << ": " << printable(problem.message);
    }
  }
  return out;
}

}  // namespace vmmref::oracle
