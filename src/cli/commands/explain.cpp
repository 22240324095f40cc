#include <algorithm>
#include <filesystem>

#include "adapters/installed/peers.h"
#include "cli/commands/subjects.h"
#include "explain/job_files.h"
#include "report/explain/explain_report.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// PyTorch, or why there is none. Only a failure of one that was asked for by name is an error.
std::variant<std::string, OpenSubject> open_torch(const ExplainArguments& arguments) {
  if (arguments.torch) return open_subject({"torch:" + *arguments.torch});
  if (arguments.no_torch) return "PyTorch's what-ifs were not asked for.";
  if (!has_torch()) {
    return "With a CUDA build of PyTorch installed, advice is tested and its own modes are sized. "
           "It needs no GPU.";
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

struct InputFile {
  std::string path;
  /// It is passed over if it cannot be read.
  bool is_in_folder = false;
};

/// Weights would take long to search, and source code may quote a message.
bool is_no_record(const std::filesystem::path& path) {
  constexpr std::string_view kKinds =
      " .pt .pth .bin .safetensors .ckpt .distcp .npy .npz .so .py .pyc .sh .md ";
  return path.filename().string().starts_with('.') ||
         kKinds.find(" " + path.extension().string() + " ") != std::string_view::npos;
}

std::vector<InputFile> files_in(const std::vector<std::string>& paths) try {
  constexpr std::size_t kMostFiles = 10'000;
  std::vector<InputFile> files;
  for (const std::string& path : paths) {
    if (std::error_code error; path == "-" || !std::filesystem::is_directory(path, error)) {
      files.push_back({path});
      continue;
    }
    const auto first = static_cast<std::ptrdiff_t>(files.size());
    for (std::filesystem::recursive_directory_iterator entry(path), end; entry != end; ++entry) {
      if (is_no_record(entry->path())) {
        entry.disable_recursion_pending();
      } else if (std::error_code error; entry->is_regular_file(error)) {
        files.push_back({entry->path(), true});
      }
      if (files.size() > kMostFiles)
        throw InputError(
            fmt::format("{} has more than {} files, the limit", quote(path), kMostFiles));
    }
    std::ranges::sort(files.begin() + first, files.end(), {}, &InputFile::path);
  }
  return files;
} catch (const std::filesystem::filesystem_error& error) {
  throw InputError(
      fmt::format("cannot list {}: {}", printable(error.path1().string()), error.code().message()));
}

/// Returns why each file was passed over.
std::vector<std::string> gather(const std::vector<InputFile>& files,
                                const ExplainArguments& arguments, ProgressLine& progress,
                                JobFiles& job) {
  std::vector<std::string> refusals;
  std::size_t silent_logs = 0;
  for (const InputFile& file : files) {
    try {
      job.add(file.path, load_file_or_log(file.path, arguments.input.device, shown_on(progress)));
    } catch (const NoOomMessage&) {
      // Most ranks have none.
      if (files.size() == 1) throw;
      ++silent_logs;
      continue;
    } catch (const InputError& error) {
      if (!file.is_in_folder) throw;
      refusals.push_back(std::string("passed over: ") + error.what());
    }
    require_outputs({arguments.html}, {file.path});
  }
  if (silent_logs != 0)
    refusals.push_back(fmt::format("files with no trace and no OOM message: {}", silent_logs));
  if (!job.is_empty()) return refusals;
  throw InputError("no file there has a trace or an OOM message" +
                   (refusals.empty() ? "" : "; " + refusals[0]));
}

}  // namespace

int explain(const ExplainArguments& arguments) {
  Question question = question_of(arguments);
  const std::vector<InputFile> files = files_in(arguments.paths);
  require_outputs({arguments.html}, {arguments.paths.begin(), arguments.paths.end()});
  if (arguments.html == "-" && arguments.json) {
    throw InputError("--html - and --json cannot both have standard output");
  }
  // Opening PyTorch may start the command again, and a pipe can be read only once. Files come
  // first, so that a wrong one is refused at once.
  std::optional<std::variant<std::string, OpenSubject>> torch;
  if (std::ranges::any_of(files, [](const InputFile& file) {
        std::error_code error;
        return file.path == "-" || std::filesystem::is_other(file.path, error);
      })) {
    torch = open_torch(arguments);
  }
  ProgressLine progress;
  question.on_activity = [&](const std::string& activity) {
    if (progress.is_due()) progress.show(activity);
  };
  JobFiles job(question, arguments.input.device);
  const std::vector<std::string> refusals = gather(files, arguments, progress, job);
  progress.clear();
  if (!torch && job.trace() != nullptr) torch = open_torch(arguments);

  Explanation explanation = job.explain();
  explanation.warnings.insert(explanation.warnings.end(), refusals.begin(), refusals.end());
  try {
    const Trace* trace = job.trace();
    if (const auto* subject = trace != nullptr ? std::get_if<OpenSubject>(&*torch) : nullptr) {
      add_torch_what_ifs(*trace, subject->execute, subject->title, question.on_activity,
                         explanation);
    } else if (trace != nullptr) {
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
