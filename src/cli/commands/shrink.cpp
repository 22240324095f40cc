#include "cli/commands/subjects.h"
#include "cli/commands/support.h"
#include "program/binary.h"
#include "report/check_report.h"
#include "trace/input.h"

namespace vmmref::cli {
namespace {

Program load_program(const ShrinkArguments& arguments, const OpenSubject& subject) {
  if (!arguments.fuzz_input) return load_input(arguments.input, subject).program;
  Program program = from_binary(read_raw_input(arguments.input.path));
  apply_overrides(arguments.input, subject, program);
  return program;
}

}  // namespace

int shrink(const ShrinkArguments& arguments) {
  const OpenSubject subject = open_subject(arguments.subject);
  // In a child even for the reference, since the input may be one that crashes it.
  const Executor execute = subject.is_reference ? in_child(subject.execute) : subject.execute;
  const Program program = load_program(arguments, subject);
  const RunResult result = run_program(program, execute, {.thorough = false});
  require_modelled(result);
  if (result.violations.empty())
    throw InputError("nothing goes wrong in this file, so there is nothing to shrink");

  catch_interrupts();
  ProgressLine progress;
  const Invariant invariant = result.violations[0].invariant;
  const auto keep_going = [&] {
    if (progress.is_due()) progress.show(fmt::format("shrinking: {:.0f} s", progress.seconds()));
    return !interrupted();
  };
  const std::optional<Finding> found =
      Reducer(execute, result.violations[0], {!subject.is_reference, keep_going}).finding(program);
  progress.clear();
  if (!found) throw InputError("the violation did not happen again when the file was rerun");
  const Finding& finding = *found;
  write_file(arguments.out,
             finding_file(finding) + fmt::format("expect violation {}\n", name_of(invariant)));
  fmt::print(stderr, "{}: {} operations shrunk to {}\n", finding.id, program.ops.size(),
             finding.program.ops.size());
  return kDone;
}

}  // namespace vmmref::cli
