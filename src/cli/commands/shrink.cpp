#include "cli/commands/subjects.h"
#include "explain/explain.h"
#include "explain/oom_shrinker.h"
#include "explain/torch_start.h"
#include "oracle/isolate/child_process.h"
#include "oracle/search/reducer.h"
#include "program/binary/binary.h"
#include "trace/input.h"

namespace vmmref::cli {
namespace {

/// It holds sizes and nothing else of its input, so that it can be shared.
struct Shrunk {
  std::string what;
  Program program;
};

Loaded load_for_shrinking(const ShrinkArguments& arguments, const OpenSubject& subject) {
  if (arguments.fuzz_input) {
    Program program = from_binary(read_raw_input(arguments.input.path));
    apply_overrides(arguments.input, subject, program);
    return {"fuzz input", program};
  }
  Loaded input = load_input(arguments.input, subject);
  if (const auto recorded = recorded_capacity(input); recorded && !arguments.input.capacity) {
    input.program.capacity_bytes = recorded;
  }
  return input;
}

std::optional<Shrunk> shrink_violation(const Program& program, const OpenSubject& subject,
                                       const std::function<bool()>& keep_going) {
  // In a child even for the reference, since the input may be one that crashes it.
  const Executor execute = subject.is_reference ? in_child(subject.execute) : subject.execute;
  const RunResult result = run_program(program, execute, {.thorough = false});
  require_modelled(result);
  if (result.violations.empty()) return std::nullopt;
  // The one that the program expects; else the one that ended the run; else the first.
  Violation violation = result.stopped ? result.violations.back() : result.violations.front();
  for (const Violation& each : result.violations) {
    const Op expects =
        op::Expect{op::Expect::Outcome::violation, std::string(name_of(each.invariant))};
    if (std::find(program.ops.begin(), program.ops.end(), expects) != program.ops.end())
      violation = each;
  }
  auto finding = Reducer(execute, violation, {!subject.is_reference, keep_going}).finding(program);
  if (!finding || !finding->recurs)
    throw InputError("the violation did not happen again when the file was rerun");
  finding->program.ops.emplace_back(
      op::Expect{op::Expect::Outcome::violation, std::string(name_of(violation.invariant))});
  return Shrunk{finding->id, finding->program};
}

/// Of those that are the allocator's doing.
std::optional<OomCause> main_cause(const Trace& trace, std::optional<Bytes> capacity_bytes) {
  for (const OomCause cause : diagnose(trace, {capacity_bytes}).causes) {
    if (cause == OomCause::holes || cause == OomCause::other_stream ||
        cause == OomCause::private_pool || cause == OomCause::rounding)
      return cause;
  }
  return std::nullopt;
}

std::optional<Shrunk> shrink_oom(const Program& program, const OpenSubject& subject,
                                 const std::function<bool()>& keep_going,
                                 std::optional<OomCause> cause = {}) {
  if (subject.is_reference) return std::nullopt;
  std::optional<Program> small = shrink_avoidable_oom(program, subject.execute, keep_going, cause);
  if (!small) return std::nullopt;
  small->ops.emplace_back(op::Expect{op::Expect::Outcome::oom});
  return Shrunk{"An OOM that the reference avoids", *small};
}

}  // namespace

int shrink(const ShrinkArguments& arguments) {
  require_outputs({arguments.out}, {arguments.input.path, file_of(arguments.subject)});
  const OpenSubject subject = open_subject(arguments.subject);
  const Loaded input = load_for_shrinking(arguments, subject);
  const Program& program = input.program;

  catch_interrupts();
  ProgressLine progress;
  const auto keep_going = [&] {
    if (progress.is_due()) progress.show(fmt::format("shrinking: {:.0f} s", progress.seconds()));
    return interrupted() == 0;
  };
  // Whoever brings a trace, or expects an OOM, is after that.
  const bool wants_oom =
      input.trace ||
      (!program.ops.empty() && program.ops.back() == Op{op::Expect{op::Expect::Outcome::oom}});
  std::optional<Shrunk> shrunk;
  if (subject.is_torch && input.trace) {
    // The state at the OOM has the job's own cause in it, which a history may lose as it is cut.
    Program state = program;
    state.ops = last_oom_alone(*input.trace);
    shrunk =
        shrink_oom(state, subject, keep_going, main_cause(*input.trace, program.capacity_bytes));
  }
  if (!shrunk && wants_oom) shrunk = shrink_oom(program, subject, keep_going);
  if (!shrunk) shrunk = shrink_violation(program, subject, keep_going);
  if (!shrunk && !wants_oom) shrunk = shrink_oom(program, subject, keep_going);
  progress.clear();
  if (!shrunk) {
    throw InputError(
        std::string(
            "nothing goes wrong in this file, so there is nothing to shrink: no invariant is "
            "violated, and no OOM is one that the reference avoids. ") +
        (subject.is_reference ? "Name the allocator with --subject, as in --subject torch"
                              : "Is --capacity that of the job?"));
  }
  write_file(arguments.out, fmt::format("# {}\n{}", shrunk->what, to_text(shrunk->program)));
  fmt::print(stderr, "{}: {} operations shrunk to {}\n", shrunk->what, program.ops.size(),
             shrunk->program.ops.size() - 1);
  return kDone;
}

}  // namespace vmmref::cli
