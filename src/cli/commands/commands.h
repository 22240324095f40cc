// The commands, apart from the parsing of their arguments. Each returns the exit status, and throws
// InputError for bad usage or input.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace vmmref::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;

inline constexpr const char* kSubjectChoices =
    "reference; torch, rmm, vllm, cupy, cuda.core or cub, each perhaps with :PREFIX; python:FILE; "
    "or the path of a shared library";

/// A file, and what overrides its own settings.
struct InputArguments {
  std::string path;
  std::optional<std::string> capacity;
  std::optional<std::string> config;
  std::optional<int> device;
};

struct SubjectArguments {
  std::string name = "reference";
  /// By role, other names for a library's functions. An empty one was not given.
  std::map<std::string, std::string> functions{};
  std::string limits{};
  std::string claims{};
  std::optional<std::string> max_waste{};
  /// Whether a subject that runs in a child has its calls mirrored to a GPU there.
  bool on_gpu = false;
};

struct ReplayArguments {
  InputArguments input;
  SubjectArguments subject;
  std::string driver = "mock";
  bool thorough = false;
  bool show_output = false;
  bool json = false;
  std::optional<std::string> export_snapshot;
};
int replay(const ReplayArguments& arguments);

struct CheckArguments {
  SubjectArguments subject;
  std::optional<double> seconds;
  std::optional<std::uint64_t> programs;
  std::optional<std::uint64_t> seed;
  std::optional<std::string> config;
  std::string out = "vmmref-findings";
  std::uint64_t jobs = 1;
  std::optional<std::string> junit;
  std::optional<std::string> html;
  std::optional<std::string> sarif;
  /// This command's, for the SARIF.
  std::string version;
  std::optional<std::string> sweep;
  std::optional<std::string> faults;
  std::optional<std::string> accepted;
  bool update_accepted = false;
  bool first = false;
  bool json = false;
};
int check(const CheckArguments& arguments);

struct CompareArguments {
  InputArguments input;
  /// Each a subject, or SUBJECT@CONFIG.
  std::vector<std::string> subjects;
  /// For those that are shared libraries. The name is not used.
  SubjectArguments library;
  bool fail_on_avoidable_oom = false;
  bool json = false;
};
int compare(const CompareArguments& arguments);

struct ExplainArguments {
  /// In place of the input's path.
  std::vector<std::string> paths;
  InputArguments input;
  std::optional<std::string> request;
  std::optional<std::string> html;
  /// A prefix to find PyTorch in.
  std::optional<std::string> torch;
  bool no_torch = false;
  bool json = false;
};
int explain(const ExplainArguments& arguments);

struct ShrinkArguments {
  InputArguments input;
  SubjectArguments subject;
  std::string out;
  bool fuzz_input = false;
};
int shrink(const ShrinkArguments& arguments);

struct RegressionArguments {
  InputArguments input;
  SubjectArguments subject;
  std::string out;
};
int regression(const RegressionArguments& arguments);

struct RunArguments {
  std::optional<std::string> capacity;
  std::vector<std::string> faults;
  /// Which one meets the faults; 0 for each.
  std::size_t process = 0;
  int devices = 1;
  std::string driver = "mock";
  bool sweep = false;
  /// A sweep's budget.
  double seconds = 60;
  bool json = false;
  std::vector<std::string> command;
};
int run_command(const RunArguments& arguments);
int sweep_command(const RunArguments& arguments);

}  // namespace vmmref::cli
