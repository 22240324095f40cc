#include "oracle/isolate/ending.h"

#include <fnmatch.h>
#include <sys/wait.h>

#include <boost/crc.hpp>
#include <cstring>
#include <sstream>

#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// A checksum of the words that pass the test.
template <class Crc>
std::uint64_t digest(const std::string& text, bool (*counts)(const std::string& word)) {
  Crc crc;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (counts(word)) crc.process_bytes(word.data(), word.size());
  }
  return crc.checksum();
}

/// Paths and numbers change from one build or run to the next.
bool is_lasting(const std::string& word) { return word.find_first_of("/0123456789") == word.npos; }
/// A word such as "pool.cpp:10" tells apart the callers of a helper that aborts.
bool is_place(const std::string& word) { return fnmatch("*.[a-z]*:[0-9]*", word.c_str(), 0) == 0; }

/// From ThreadSanitizer's report: what each of the two did, and in which of the subject's
/// functions.
std::string racing_accesses(std::string_view report) {
  std::string text;
  std::string_view access;
  while (!report.empty()) {
    const std::string_view line = trim_space(take_line(report));
    if (line.find(" of size ") != line.npos && line.find(" by ") != line.npos) {
      access = line.substr(0, line.find(" of size "));
    } else if (!access.empty() && line.starts_with('#') && line.find("(libtsan") == line.npos &&
               line.find("(libclang_rt") == line.npos && line.find("/include/c++/") == line.npos) {
      const std::string_view frame = line.substr(0, line.rfind(" (")).substr(line.find(' ') + 1);
      text += fmt::format("{} {} in {}", text.empty() ? ":" : ";",
                          lower_case(std::exchange(access, {})), printable(frame.substr(0, 300)));
    }
  }
  return text;
}

Violation death(const Heard& heard, const Journal& journal) {
  Violation violation{Invariant::terminates, "the subject ", journal.op_index, "crash"};
  violation.signature = fmt::format("in-{}", Step::kKindNames.at(static_cast<int>(journal.kind)));
  if (heard.verdict) {
    violation.way = heard.verdict->way;
    violation.message += heard.verdict->text;
    return violation;
  }
  const int signal = WIFSIGNALED(heard.status) ? WTERMSIG(heard.status) : journal.signal;
  const std::string words = last_words(heard.output);
  violation.message += signal != 0 ? fmt::format("crashed ({}){}", strsignal(signal), words)
                                   : fmt::format("ended the process with status {}{}",
                                                 WEXITSTATUS(heard.status), words);
  if (words.find("ThreadSanitizer: data race") != std::string::npos) {
    violation.way = "race";
    violation.message = "the subject has a data race" + racing_accesses(heard.output);
  }
  const std::string gist = fmt::format("{:04x}", digest<boost::crc_16_type>(words, is_lasting));
  // Near null, an address is the offset of a field.
  const bool near_null = journal.fault_address < 4 * KiB;
  violation.signature += violation.way == "race" ? "-" + gist
                         : signal == 0           ? "-exit-" + gist
                         : signal == SIGABRT     ? "-abort-" + gist
                         : signal != SIGSEGV     ? fmt::format("-signal-{}", signal)
                         : near_null             ? fmt::format("-null-{:x}", journal.fault_address)
                                                 : "-wild";
  if (journal.fault_address == Journal::kNoAddress)
    violation.message += "; it followed a pointer that is no address, as one in freed memory is";
  const bool said_why = signal == 0 || signal == SIGABRT;
  violation.site =
      journal.site ^ (said_why ? digest<boost::crc_32_type>(words, is_place) << 32 : 0);
  return violation;
}

void read_log(const Journal& journal, RunResult& result, std::vector<Added>& added,
              std::string& text) {
  std::vector<LoggedCall> calls;
  std::vector<Sighting> sightings;
  for (Journal::Entry& entry : journal.read()) {
    if (const auto* call = std::get_if<LoggedCall>(&entry)) calls.push_back(*call);
    if (const auto* seen = std::get_if<Sighting>(&entry)) sightings.push_back(*seen);
    if (const auto* one = std::get_if<Added>(&entry)) added.push_back(*one);
    if (auto* whole = std::get_if<RunResult>(&entry)) result = std::move(*whole);
    if (const auto* said = std::get_if<std::string>(&entry)) text = *said;
  }
  for (const RawStack& stack : std::span(journal.last_stacks).first(journal.last_stack_count))
    sightings.push_back({Sighting::Kind::death, journal.steps, {}, stack});
  for (const auto& path : journal.modules) {
    if (sightings.empty() || path[0] == 0) break;
    result.modules.emplace_back(path.data());
  }
  result.calls = std::move(calls);
  result.sightings = std::move(sightings);
}

}  // namespace

std::string last_words(std::string_view output) {
  std::string_view last;
  while (!output.empty()) {
    const std::string_view line = trim_space(take_line(output));
    for (const char* sign : {"SUMMARY:", "runtime error:", "what():", "Assertion"}) {
      if (line.find(sign) != std::string_view::npos) return ": " + printable(line.substr(0, 400));
    }
    if (!line.empty()) last = line;
  }
  return last.empty() ? "" : ": " + printable(last.substr(0, 400));
}

RunResult conclude(const Program& program, const Heard& heard, const Journal& journal,
                   const RunOptions& options) {
  RunResult result;
  result.stopped = true;
  result.operations = journal.steps;
  std::vector<Added> added;
  std::string text;
  read_log(journal, result, added, text);
  using enum Journal::Ending;
  const Journal::Ending ending = journal.ending;
  result.abandoned = ending == none && heard.abandoned && !heard.verdict;
  if (ending == unmodelled) result.unmodelled = {journal.op_index, text};
  if (ending == finished || ending == unmodelled || result.abandoned) return result;
  if (ending == bad_input) throw InputError(text + last_words(heard.output));
  // Nobody but the kernel, when it is out of memory, has a reason to kill the child.
  const bool killed = ending == none && !heard.verdict && heard.status == SIGKILL;
  if (ending == host_is_short || killed) throw std::bad_alloc();
  Violation violation = ending == too_many_calls
                            ? Violation{Invariant::terminates, text, journal.op_index, "calls"}
                            : death(heard, journal);
  violation.added = std::move(added);
  violation.inquiry = options.inquiry;
  violation.step = journal.steps;

  // A subject may have said that it gives up. A sanitizer's report or a bad access is not that.
  const bool gave_up = ending == none && !heard.verdict &&
                       (WIFEXITED(heard.status) || WTERMSIG(heard.status) == SIGABRT) &&
                       heard.output.find("Sanitizer") == std::string::npos &&
                       heard.output.find("runtime error:") == std::string::npos;
  const Limits& limits = program.limits;
  if (!gave_up ||
      !(limits.abort_on_error ? journal.met_error : limits.abort_on_oom && journal.met_oom)) {
    result.violations.push_back(violation);
  } else if (journal.met_oom && violation.added_op() == nullptr) {
    result.ooms = 1;
    result.oom_ops = {violation.op_index};
    result.first_oom = result.last_oom = {violation.op_index, violation.message};
  } else if (violation.added_op() == nullptr) {
    result.errors = 1;
    result.first_error = {violation.op_index, violation.message};
  }
  return result;
}

}  // namespace vmmref
