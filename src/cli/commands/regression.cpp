#include "cli/commands/subjects.h"
#include "report/regression_test.h"
#include "vmmref/text.h"

namespace vmmref::cli {

int regression(const RegressionArguments& arguments) {
  const std::filesystem::path out = arguments.out;
  const std::string ending = lower_case(out.extension().string());
  if (ending != ".py" && ending != ".cpp" && ending != ".cc" && ending != ".cxx")
    throw InputError("-o: name a .py file for unittest and pytest, or a .cpp file for GoogleTest");
  require_outputs({arguments.out}, {arguments.input.path, file_of(arguments.subject)});
  const OpenSubject subject = open_subject(arguments.subject);
  Program program = load_input(arguments.input, subject).program;
  // Such a line makes a replay pass for as long as the fault is there.
  std::erase_if(program.ops, [](const Op& op) {
    const auto* expect = std::get_if<op::Expect>(&op);
    return expect != nullptr && expect->outcome == op::Expect::Outcome::violation;
  });
  program.lines.clear();
  const RunResult result = run_program(program, subject.execute, {.thorough = false});
  require_modelled(result);

  using enum RegressionTest::Framework;
  RegressionTest test{ending == ".py" ? unittest : googletest, out.stem(), to_text(program),
                      arguments.subject.name};
  if (test.name.starts_with("test_") && test.name.size() > 5) test.name.erase(0, 5);
  for (const auto& [role, function] : arguments.subject.functions) {
    if (!function.empty()) test.flags.insert(test.flags.end(), {"--" + role, function});
  }
  write_file(arguments.out, source_of(test));
  fmt::print(stderr, "{}: today this test {}\n", printable(arguments.out),
             result.passed() ? "passes" : "fails");
  return kDone;
}

}  // namespace vmmref::cli
