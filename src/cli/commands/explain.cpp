#include "explain/explain.h"

#include <filesystem>

#include "adapters/peers.h"
#include "cli/commands/subjects.h"
#include "cli/commands/support.h"
#include "report/explain_report.h"

namespace vmmref::cli {
namespace {

/// PyTorch, or why there is none. Only a failure of one that was asked for by name is an error.
std::variant<std::string, OpenSubject> open_torch(const ExplainArguments& arguments) {
  if (arguments.torch) return open_subject({"torch:" + *arguments.torch});
  if (arguments.no_torch) return "PyTorch's what-ifs were not asked for.";
  if (!has_torch()) {
    return "With a CUDA build of PyTorch installed, its own modes are sized too. It needs no GPU.";
  }
  try {
    return open_subject({"torch"});
  } catch (const InputError& error) {
    return std::string("PyTorch's what-ifs are missing: ") + error.what();
  }
}

Question question_of(const ExplainArguments& arguments) {
  Question question;
  if (arguments.input.capacity)
    question.capacity_bytes = capacity_argument(*arguments.input.capacity);
  if (arguments.request) question.request_bytes = size_argument("--request", *arguments.request);
  if (question.request_bytes == 0) throw InputError("--request: a request for 0 bytes never fails");
  return question;
}

Trace take_trace(Loaded input, Question& question) {
  if (input.trace) return std::move(*input.trace);
  if (question.capacity_bytes) input.program.capacity_bytes = question.capacity_bytes;
  return to_trace(input.program, question.capacity_bytes.emplace());
}

}  // namespace

int explain(const ExplainArguments& arguments) {
  Question question = question_of(arguments);
  if (arguments.html) {
    require_folder_of(*arguments.html);
    require_distinct(arguments.input.path, *arguments.html);
  }
  if (arguments.html == "-" && arguments.json) {
    throw InputError("--html - and --json cannot both have standard output");
  }
  // Opening PyTorch may start the command again, and standard input can be read only once. A file
  // comes first, so that a wrong one is refused at once.
  std::optional<std::variant<std::string, OpenSubject>> torch;
  if (std::error_code error;
      !std::filesystem::is_regular_file(arguments.input.path, error) &&
      (arguments.input.path == "-" || std::filesystem::exists(arguments.input.path, error))) {
    torch = open_torch(arguments);
  }
  Loaded input = read_file(arguments.input, SettingsOf::any_subject);
  const std::string format = input.format;
  Trace trace = take_trace(std::move(input), question);
  if (!torch) torch = open_torch(arguments);

  ProgressLine progress;
  question.on_activity = [&](const std::string& activity) {
    if (progress.is_due()) progress.show(activity);
  };
  Explanation explanation = vmmref::explain(trace, question);
  explanation.path = arguments.input.path;
  explanation.format = format;
  try {
    if (const auto* subject = std::get_if<OpenSubject>(&*torch)) {
      add_torch_what_ifs(trace, subject->execute, subject->title, question.on_activity,
                         explanation);
    } else {
      explanation.caveats.push_back(std::get<std::string>(*torch));
    }
  } catch (const InputError& error) {
    explanation.caveats.push_back(std::string("PyTorch's what-ifs are missing: ") + error.what());
  }
  progress.clear();

  if (arguments.html) write_file(*arguments.html, explain_html(explanation));
  if (arguments.html != "-") {
    print_report(arguments.json ? explain_json(explanation) : explain_text(explanation));
  }
  return kDone;
}

}  // namespace vmmref::cli
