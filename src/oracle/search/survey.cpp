#include "oracle/search/survey.h"

#include <sstream>

#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr Bytes kSurveyPage = MockDriver::kGranularityBytes;
/// What hangs here is left for the search to find.
constexpr std::chrono::milliseconds kSurveyPatience{400};

RunResult after_one_request(const Executor& execute, Program program, Bytes bytes, Bytes capacity,
                            std::chrono::milliseconds patience = kSurveyPatience) {
  program.capacity_bytes = capacity;
  program.ops = {op::Alloc{0, bytes}};
  return execute(program, {.close = false, .patience = patience});
}

void require_set_up(const RunResult& run) {
  if (run.unmodelled) throw InputError(unmodelled_text(run.unmodelled->message));
  std::optional<std::string> why;
  if (run.first_error) why = run.first_error->message;
  if (run.first_oom) why = run.first_oom->message;
  if (!run.violations.empty() && (run.stats.empty() || run.violations[0].way == "error"))
    why = run.violations[0].message;
  if (!why) return;
  throw InputError(fmt::format(
      "the subject's first allocation, of 256 bytes on an empty device, failed: {}. That is a "
      "set-up error: does it need --init or --config?",
      printable(*why)));
}

/// One that never resizes would pass for one that is short of memory.
void require_resizing(const Executor& execute, Program program) {
  program.ops = {op::Alloc{0, 256}, op::Resize{0, 512}};
  const RunResult run = execute(program, {.close = false, .patience = kSurveyPatience});
  if (!run.first_oom || !run.violations.empty()) return;
  throw InputError(
      "the subject's first resize, from 256 to 512 bytes on an empty device, failed: " +
      printable(run.first_oom->message));
}

/// What it takes for one request, unless that is a share of the device.
std::optional<Bytes> growth_for(const Executor& execute, const Program& header, Bytes bytes) {
  const auto taken = [&](Bytes capacity) {
    const RunResult run = after_one_request(execute, header, bytes, capacity);
    return run.stats.empty() ? 0 : run.stats[0].reserved_bytes.current;
  };
  const Bytes growth = taken(64 * GiB);
  if (growth <= 2 * kSurveyPage || growth > 32 * GiB || growth != taken(48 * GiB))
    return std::nullopt;
  return (growth + kSurveyPage - 1) / kSurveyPage * kSurveyPage;
}

std::vector<Call> calls_made(const Executor& execute, Program program) {
  constexpr Bytes kBytes = 3 * MiB;
  program.ops = {
      op::Alloc{0, kBytes}, op::Alloc{1, kBytes, 0, 1}, op::Use{1, 2}, op::Share{.block = 1},
      op::Free{1},          op::Alloc{2, kBytes},       op::Free{2}};
  // A copy and a wait are seen only on a full device.
  std::set<Call> calls{Call::copy, Call::synchronize_stream, Call::synchronize_device};
  for (const LoggedCall& call :
       execute(program, {.log_calls = true, .patient = false, .patience = kSurveyPatience}).calls) {
    calls.insert(call.record.call);
  }
  if (calls.contains(Call::map)) calls.insert({Call::unmap, Call::release});
  if (calls.contains(Call::allocate)) calls.insert(Call::free);
  return {calls.begin(), calls.end()};
}

}  // namespace

Profile::Library survey(const Executor& execute, const Program& header) {
  const RunResult first = after_one_request(execute, header, 256, MockConfig{}.capacity_bytes,
                                            std::chrono::seconds(10));
  require_set_up(first);
  Program limited = header;
  limited.limits = first.limits;
  Profile::Library library{
      first.lacks, first.limits, {kSurveyPage}, calls_made(execute, limited), first.claims};
  std::istringstream settings(first.settings);
  for (std::string word; settings >> word;) {
    if (word.find('#') != word.npos || word != printable(word))
      throw InputError("vmmref_subject_settings: a program cannot hold " + quote(word));
    library.settings.push_back(word);
  }
  if (std::ranges::count(first.lacks, "resize") == 0) require_resizing(execute, limited);
  for (const Bytes bytes : {Bytes{256}, 1 * MiB + 1, 2 * MiB}) {
    if (const auto growth = growth_for(execute, limited, bytes)) library.units.push_back(*growth);
  }
  return library;
}

}  // namespace vmmref
