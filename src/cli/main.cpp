// The command line: its flags, its help, and the exit status of an error.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>

#include "adapters/library_subject.h"
#include "cli/commands/commands.h"
#include "cli/commands/spelling.h"
#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// CLI11 would take the largest number for one that is too large.
CLI::Validator whole_number(std::uint64_t least, std::uint64_t most = UINT64_MAX) {
  const auto flaw = [=](const std::string& text) {
    std::uint64_t value = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, value);
    const bool fits = error != std::errc::result_out_of_range && !text.starts_with('-');
    return fits && (end != last || (value >= least && value <= most))
               ? ""
               : fmt::format("give a number from {} to {}", least, most);
  };
  return {flaw, ""};
}

template <class Value>
CLI::Option* option(CLI::App& command, const char* type, const std::string& flag, Value& value,
                    const std::string& help) {
  return command.add_option(flag, value, help)->type_name(type);
}

/// Recent versions of CLI11 would take an empty text for none.
CLI::Option* option(CLI::App& command, const char* type, const std::string& flag,
                    std::optional<std::string>& value, const std::string& help) {
  const auto keep = [&value](const std::string& text) { value = text; };
  return command.add_option_function<std::string>(flag, keep, help)->type_name(type);
}

void add_device(CLI::App& command, InputArguments& input) {
  option(command, "SIZE", "--capacity", input.capacity,
         "The device's memory, as bytes or as in 12GiB");
  option(command, "N", "--device", input.device, "Which of a trace's devices to take")
      ->check(whole_number(0));
}

void add_input(CLI::App& command, InputArguments& input) {
  command
      .add_option("FILE", input.path, "A program or a trace, gzipped or not; - is standard input")
      ->required();
  add_device(command, input);
  option(command, "STR", "--config", input.config,
         "Settings, as in segment_size_mb:128,native_compact:True");
}

void add_library_options(CLI::App& command, SubjectArguments& subject) {
  const std::string group = "For a shared library";
  for (const std::string_view each : kSubjectRoles) {
    const std::string role(each);
    option(command, "NAME", "--" + role, subject.functions[role], "Its " + role + " function")
        ->group(group);
  }
  option(command, "STR", "--limits", subject.limits,
         "As in alignment=128,one-stream,lifo,abort-on-oom")
      ->group(group);
  option(command, "WORDS", "--claims", subject.claims,
         "What else to hold it to, as in best-fit,deterministic,threads")
      ->group(group);
  option(command, "R", "--max-waste", subject.max_waste,
         "An OOM with under 1/R of the device needed, which the reference avoids, is `waste`");
}

void add_subject(CLI::App& command, SubjectArguments& subject, const std::string& flag) {
  option(command, "S", flag, subject.name, kSubjectChoices)->required(!flag.starts_with('-'));
  add_library_options(command, subject);
}

void add_driver(CLI::App& command, std::string& driver) {
  command.add_option("--driver", driver, "The mock, or a real GPU")
      ->check(CLI::IsMember({"mock", "cuda"}))
      ->capture_default_str();
}

CLI::App* add_replay(CLI::App& app, ReplayArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("replay", "Run a program or a trace, with every invariant checked");
  add_input(*command, arguments.input);
  add_subject(*command, arguments.subject, "--subject");
  add_driver(*command, arguments.driver);
  command->add_flag("--show-output", arguments.show_output,
                    "Pass on what the subject prints, to standard error");
  command->add_flag("--thorough", arguments.thorough,
                    "Run the inside checks after every operation, however long the trace");
  option(*command, "OUT", "--export-snapshot", arguments.export_snapshot,
         "Save the reference's history and last state for PyTorch's memory viewer");
  command->add_flag("--json", arguments.json, "Print one JSON object");
  return command->footer(
      "Example: vmmref replay traces/gpt2_train.native.pickle.gz --capacity 24GiB");
}

CLI::App* add_check(CLI::App& app, CheckArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("check", "Search for violations with generated programs and fault sweeps");
  add_subject(*command, arguments.subject, "SUBJECT");
  option(*command, "N", "--seconds", arguments.seconds,
         "How long to search; 10 without --programs");
  option(*command, "N", "--programs", arguments.programs, "How many programs to run")
      ->check(whole_number(1));
  option(*command, "N", "-j,--jobs", arguments.jobs, "How many processes search")
      ->check(whole_number(1, 256))
      ->capture_default_str();
  option(*command, "N", "--seed", arguments.seed, "Repeat an earlier search")
      ->check(whole_number(0));
  option(*command, "STR", "--config", arguments.config, "Use these settings in every program");
  option(*command, "DIR", "--out", arguments.out, "Where findings are saved")
      ->capture_default_str();
  option(*command, "FILE", "--junit", arguments.junit, "Also write a JUnit report");
  option(*command, "FILE", "--html", arguments.html, "Also write a page");
  option(*command, "FILE", "--sarif", arguments.sarif, "Also write SARIF, for code scanning");
  arguments.version = VMMREF_VERSION;
  option(*command, "FILE", "--sweep", arguments.sweep,
         "Generate nothing: fail each call, and each pair, of this program");
  command
      ->add_option("--faults", arguments.faults,
                   "Which driver calls to fail; by default all for reference and cub, else memory")
      ->check(CLI::IsMember({"none", "memory", "all"}));
  CLI::Option* accepted = option(*command, "FILE", "--accepted", arguments.accepted,
                                 "Findings that do not fail the check");
  command->add_flag("--update-accepted", arguments.update_accepted, "Add new findings to that file")
      ->needs(accepted);
  command->add_flag("--first", arguments.first, "Stop at the first new finding");
  command->add_flag("--json", arguments.json, "Print one JSON object");
  return command->footer(
      "Example: vmmref check torch --config expandable_segments:True --seconds 40");
}

CLI::App* add_compare(CLI::App& app, CompareArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("compare", "Run a trace on other allocators, beside the reference");
  add_input(*command, arguments.input);
  command->add_option("SUBJECT", arguments.subjects, "Each a subject, or SUBJECT@CONFIG")
      ->required();
  add_library_options(*command, arguments.library);
  command->add_flag("--fail-on-avoidable-oom", arguments.fail_on_avoidable_oom,
                    "Exit with 1 if a subject refuses a request that the reference serves");
  command->add_flag("--json", arguments.json, "Print one JSON object");
  return command->footer(
      "Example: vmmref compare job.pickle torch rmm@resource:arena --capacity 24GiB");
}

CLI::App* add_explain(CLI::App& app, ExplainArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("explain", "Say why a job ran out of memory, and what will fix it");
  command
      ->add_option("FILE_OR_FOLDER", arguments.paths,
                   "A job's logs, snapshots or other traces, gzipped or not; - is standard input")
      ->required();
  add_device(*command, arguments.input);
  option(*command, "SIZE", "--request", arguments.request,
         "Judge this request against the final state");
  option(*command, "OUT", "--html", arguments.html, "Also write a page with charts");
  CLI::Option* torch = option(*command, "PREFIX", "--torch", arguments.torch,
                              "Where PyTorch is, if Python does not know");
  command
      ->add_flag("--no-torch", arguments.no_torch,
                 "Do not replay under PyTorch, which is slow, and so test no advice")
      ->excludes(torch);
  command->add_flag("--json", arguments.json, "Print one JSON object");
  return command->footer("Example: vmmref explain job.pickle --html job.html");
}

CLI::App* add_shrink(CLI::App& app, ShrinkArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("shrink", "Reduce a program or a trace while the same thing goes wrong");
  add_input(*command, arguments.input);
  add_subject(*command, arguments.subject, "--subject");
  option(*command, "OUT", "-o,--out", arguments.out, "The program to write; - is standard output")
      ->required();
  command->add_flag("--fuzz-input", arguments.fuzz_input,
                    "FILE is an input of the allocator's fuzzer");
  return command->footer("Example: vmmref shrink job.pickle --subject torch -o small.vmm");
}

CLI::App* add_regression(CLI::App& app, RegressionArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("regression", "Write a finding as one file for your own test suite");
  add_input(*command, arguments.input);
  add_subject(*command, arguments.subject, "--subject");
  option(*command, "OUT", "-o,--out", arguments.out,
         "A .py file for unittest, or a .cpp for GoogleTest")
      ->required();
  return command->footer(
      "Example: vmmref regression vmmref-findings/no-leak.vmm --subject torch -o test_leak.py");
}

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App* command = app.add_subcommand(
      "run", "Run the command after -- on stand-ins for CUDA, and report misuse and leaks");
  add_driver(*command, arguments.driver);
  option(*command, "SIZE", "--capacity", arguments.capacity,
         "Each device's memory; 80GiB by default");
  CLI::Option* fail =
      option(*command, "CALL:K[+]", "--fail", arguments.faults,
             "Fail the K-th such call, or with + every one from then on; may be repeated")
          ->allow_extra_args(false);
  option(*command, "N", "--process", arguments.process,
         "Fail calls only in the N-th process that uses CUDA")
      ->check(whole_number(1))
      ->needs(fail);
  CLI::Option* sweep =
      command->add_flag("--sweep", arguments.sweep, "Fail each of its calls, in a run of its own")
          ->excludes(fail);
  option(*command, "N", "--seconds", arguments.seconds,
         "After this long, a sweep starts no more runs")
      ->capture_default_str()
      ->needs(sweep);
  option(*command, "N", "--devices", arguments.devices, "How many devices there are")
      ->check(CLI::Range(1, 64))
      ->capture_default_str();
  command->add_flag("--json", arguments.json,
                    "Print one JSON object; the command's output goes to standard error");
  command->allow_extras()->callback([command] {
    if (command->remaining_size() == 0) return;
    throw std::runtime_error("run: " + quote(command->remaining().front()) +
                             " is no option; the command goes after -- (see --help)");
  });
  return command->footer(
      "On the stand-ins, kernels do not run.\n"
      "Example: vmmref run --capacity 1GiB --fail cudaMalloc:3 -- ./allocator_test");
}

/// Takes `run`'s command off the end, since CLI11 would split and drop some of its words.
std::vector<std::string> take_command(int& argc, char** argv) {
  if (argc < 2 || argv[1] != std::string_view("run")) return {};
  char** const end = argv + argc;
  char** const dashes = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(dashes - argv);
  return {dashes == end ? end : dashes + 1, end};
}

/// What to say after a command line that could not be parsed.
std::string advice(const CLI::App& app) {
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  for (const CLI::App* each : command.get_subcommands({})) known.push_back(each->get_name());
  for (const std::string& word : app.remaining(true)) {
    if (const auto meant = nearest_word(word, known)) return "; did you mean " + *meant + "?";
  }
  return " (see --help)";
}

int run(int argc, char** argv) {
  CLI::App app("A checked reference allocator for CUDA virtual memory.", "vmmref");
  app.set_version_flag("--version", "vmmref " VMMREF_VERSION);
  app.footer("Exit status: 0 done, 1 a violation or an unmet expect, 2 bad usage or input.");
  app.require_subcommand(0, 1);
  std::map<const CLI::App*, std::function<int()>> actions;
  const auto offer = [&]<class Arguments>(CLI::App* (*add)(CLI::App&, Arguments&),
                                          int (*act)(const Arguments&)) {
    auto arguments = std::make_shared<Arguments>();
    actions[add(app, *arguments)] = [=] { return act(*arguments); };
    return arguments;
  };
  offer(add_replay, replay);
  offer(add_check, check);
  offer(add_compare, compare);
  offer(add_explain, explain);
  offer(add_shrink, shrink);
  offer(add_regression, regression);
  offer(add_run, run_command)->command = take_command(argc, argv);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(printable(error.what()) + advice(app));
  }
  if (!app.get_subcommands().empty()) return actions.at(app.get_subcommands().front())();
  std::fputs(app.help().c_str(), stderr);
  return kBadInput;
}

}  // namespace
}  // namespace vmmref::cli

/// In a build with ASan: a peer may need a library preloaded, which then comes before ASan's.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "verify_asan_link_order=0";
}

int main(int argc, char** argv) {
  try {
    const int status = vmmref::cli::run(argc, argv);
    if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("vmmref: this machine has too little memory left, so nothing can be judged\n",
               stderr);
    return vmmref::cli::kBadInput;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "vmmref: %s\n", error.what());
    return vmmref::cli::kBadInput;
  }
}
