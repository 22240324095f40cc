#include "cli/commands/support.h"
#include "program/binary.h"
#include "report/check_report.h"
#include "trace/input.h"

namespace vmmref::cli {
namespace {

Program load_program(const ShrinkArguments& arguments) {
  if (!arguments.fuzz_input) return load_input(arguments.input, arguments.subject).program;
  Program program = from_binary(read_raw_input(arguments.input.path));
  apply_overrides(arguments.input, arguments.subject, program);
  return program;
}

}  // namespace

int shrink(const ShrinkArguments& arguments) {
  // In a child even for the reference, since the input may be one that crashes it.
  const Executor execute = in_child(executor_for(arguments.subject));
  const Program program = load_program(arguments);
  const RunResult result = run_program(program, execute, {.thorough = false});
  if (result.violations.empty())
    throw InputError("nothing goes wrong in this file, so there is nothing to shrink");

  catch_interrupts();
  ProgressLine progress;
  const Invariant invariant = result.violations[0].invariant;
  Finding finding = make_finding(program, invariant, execute, [&] {
    if (progress.is_due()) progress.show(fmt::format("shrinking: {:.0f} s", progress.seconds()));
    return !interrupted();
  });
  progress.clear();
  write_file(arguments.out,
             finding_file(finding) + fmt::format("expect violation {}\n", name_of(invariant)));
  fmt::print(stderr, "{}: {} operations shrunk to {}\n", finding.id, program.ops.size(),
             finding.program.ops.size());
  return kDone;
}

}  // namespace vmmref::cli
