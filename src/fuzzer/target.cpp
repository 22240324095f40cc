// libFuzzer's entry points for a subject that is linked into the same executable. Its inputs are
// text programs. Each runs in a child, as under `vmmref check`.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>

#include "adapters/library_subject.h"
#include "fuzzer/mutator.h"
#include "oracle/search/accepted.h"
#include "oracle/search/reducer.h"
#include "oracle/search/survey.h"
#include "program/operations.h"
#include "vmmref/text.h"

/// The arguments of vmmref_add_fuzzer, which generates their definitions.
extern "C" const char vmmref_fuzzer_config[], vmmref_fuzzer_limits[], vmmref_fuzzer_claims[],
    vmmref_fuzzer_faults[], vmmref_fuzzer_accepted[];

namespace vmmref {
namespace {

struct Target {
  Executor execute;
  Profile profile;
  Accepted accepted;
};

/// libFuzzer would take the child's death for its own, and save whatever input it last knew.
void leave_libfuzzer() {
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGINT, SIGTERM})
    std::signal(signal, SIG_DFL);
  if (void* set = dlsym(RTLD_DEFAULT, "__sanitizer_set_death_callback"))
    reinterpret_cast<void (*)(void (*)())>(set)(nullptr);
  on_exit([](int status, void*) { _exit(status); }, nullptr);
}

RunOptions quick_run() {
  return {
      .patient = false, .hasty = true, .patience = std::chrono::seconds(2), .reuse_process = true};
}

Target set_up() {
  pthread_atfork(nullptr, nullptr, leave_libfuzzer);
  const std::string_view faults = &*vmmref_fuzzer_faults;
  const std::string_view accepted = &*vmmref_fuzzer_accepted;
  Program header{.config = storable_config(&*vmmref_fuzzer_config),
                 .limits = parse_limits(&*vmmref_fuzzer_limits),
                 .claims = parse_claims(&*vmmref_fuzzer_claims)};
  header.limits.strict |= faults == "all";
  Target target{library_executor({}, feedback::recording),
                {},
                accepted.empty() ? Accepted() : Accepted(accepted)};
  target.profile = {.faults = fault_set_named(faults),
                    .config = header.config,
                    .library = survey(target.execute, header),
                    .landmarks = sizes_in_settings(header.config)};
  // The child that all inputs share is started while this process is small.
  target.execute(header, quick_run());
  feedback::hand_over_coverage();
  return target;
}

const Target& target() {
  static const Target* const instance = new Target(set_up());
  return *instance;
}

std::optional<Program> program_in(const std::uint8_t* data, std::size_t size) try {
  return without_expectations(
      parse_program({reinterpret_cast<const char*>(data), size}, SettingsOf::any_subject));
} catch (const InputError&) {
  return std::nullopt;
}

std::size_t store(Program program, std::uint8_t* data, std::size_t most_bytes) {
  while (to_text(program).size() > most_bytes && !program.ops.empty()) program.ops.pop_back();
  return to_text(program).copy(reinterpret_cast<char*>(data), most_bytes);
}

void report_unless_accepted(const Program& program, const Violation& violation) {
  const Reducer reducer(target().execute, violation, {.keep_config = true, .budget = 100'000});
  const auto is_accepted = [&](const Program& candidate) {
    return target().accepted.has(
        Finding{.violation = violation, .program = {}, .id = finding_id(violation, candidate)});
  };
  const Program essential = reducer.essentials(program, is_accepted);
  const std::optional<Finding> finding =
      is_accepted(essential) ? std::nullopt : reducer.finding(essential);
  if (!finding || !finding->recurs || target().accepted.has(*finding)) return;
  fmt::print(
      stderr,
      "FINDING {}: {}\n{}The input that is saved below is a program too. `vmmref check SUBJECT "
      "--sweep FILE` gives the stacks.\n",
      finding->id, printable(finding->violation.message), to_text(finding->program));
  std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) try {
  target();
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "vmmref: {}\n", error.what());
  _exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  const std::optional<Program> program = program_in(data, size);
  if (!program) {
    // libFuzzer gives up unless its first input, which is empty, covers something.
    const Program first{.config = target().profile.config.value_or(""), .ops = {op::Alloc{0, 256}}};
    target().execute(first, quick_run());
    return feedback::hand_over_coverage(), 0;
  }
  for (const Violation& violation : run_program(*program, target().execute, quick_run()).violations)
    report_unless_accepted(*program, violation);
  feedback::hand_over_coverage();
  return 0;
} catch (const InputError&) {
  // The subject cannot be set up on this program's device.
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most_bytes, unsigned seed) {
  SeededChoices choices(seed);
  return store(mutated(program_in(data, size).value_or(Program{}), choices, target().profile,
                       feedback::comparisons()),
               data, most_bytes);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second,
                                                 std::size_t second_size, std::uint8_t* out,
                                                 std::size_t most_bytes, unsigned seed) {
  const std::optional<Program> start = program_in(first, first_size);
  const std::optional<Program> end = program_in(second, second_size);
  SeededChoices choices(seed);
  return start && end ? store(crossed(*start, *end, choices), out, most_bytes) : 0;
}

}  // namespace vmmref
