#include "report/scope.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "oracle/monitors/monitor.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// Breaks between items, so that a terminal does not break within one.
std::string listed(std::string line, const std::vector<std::string>& items) {
  constexpr std::size_t kColumns = 98;
  std::string text;
  for (const std::string& item : items) {
    if (line.size() + item.size() > kColumns) text += std::exchange(line, " ") + "\n";
    line += " " + item + (&item == &items.back() ? "\n" : ",");
  }
  return items.empty() ? "" : text + line;
}

/// One line for each function.
std::string skipped_text(std::vector<Scope::Skipped> skipped) {
  std::string text;
  while (!skipped.empty()) {
    const std::string function = skipped.front().function;
    std::vector<std::string_view> checks;
    for (const Scope::Skipped& each : skipped) {
      if (each.function == function) checks.push_back(each.what);
    }
    std::erase_if(skipped, [&](const Scope::Skipped& each) { return each.function == function; });
    text += fmt::format("Skipped: {} (the subject has no {})\n", fmt::join(checks, ", "), function);
  }
  return text;
}

}  // namespace

void Scope::add(const RunResult& run) {
  ++programs;
  if (run.unmodelled) return (void)++unmodelled[run.unmodelled->message];
  if (run.abandoned) return (void)++abandoned;
  operations += run.operations;
  driver_calls += run.driver_calls;
  faults_fired += run.faults_fired;
  ooms += run.ooms;
  schedules += run.has_overlapped ? 1 : 0;
  switches += run.switches;
  orders_judged += run.orders_judged;
  ended_early += run.stopped ? 1 : 0;
  for (std::size_t i = 0; i < judged.size(); ++i) judged[i] += run.judged[i];
  seen_inside |= run.seen_inside;
  lacks.insert(run.lacks.begin(), run.lacks.end());
  std::map<Call, Bytes> bytes;
  for (const Excuse& excuse : run.excuses) bytes[excuse.call] += excuse.memory_bytes;
  for (const auto& [call, sum] : bytes)
    excused[call] = {excused[call].programs + 1, std::max(excused[call].most_bytes, sum)};
}

std::uint64_t Scope::judged_programs() const {
  std::uint64_t count = programs - abandoned;
  for (const auto& [what, unjudged] : unmodelled) count -= unjudged;
  return count;
}

std::vector<Scope::Skipped> Scope::skipped() const {
  std::vector<Skipped> list;
  for (const Need& need : all_needs()) {
    if (lacks.contains(std::string(need.function)))
      list.push_back({need.what, need.function == kThreadsNeed
                                     ? "claim of threads"
                                     : fmt::format("vmmref_subject_{}", need.function)});
  }
  return list;
}

Scope scope_of(const RunResult& run) {
  Scope scope;
  scope.add(run);
  return scope;
}

std::string excuse_text(Call call, Bytes most_bytes) {
  if (call == Call::any) return "all that was on a device which was lost";
  return fmt::format("{} that a failed {} was about",
                     most_bytes != 0
                         ? "up to " + size_text(most_bytes) +
                               (std::isdigit(size_text(most_bytes).back()) != 0 ? " bytes" : "")
                     : call == Call::free_addresses ? "the addresses"
                                                    : "the event",
                     name_of(call));
}

std::string scope_text(const Scope& scope) {
  std::vector<std::string> judged;
  std::vector<std::string> never;
  for (std::size_t i = 0; i < scope.judged.size(); ++i) {
    const std::string name(kInvariantNames[i]);
    scope.judged[i] != 0 ? judged.push_back(fmt::format("{} {}", name, scope.judged[i]))
                         : never.push_back(name);
  }
  std::string text = listed("Times judged:", judged) + listed("Never judged:", never);
  text += skipped_text(scope.skipped());
  for (const auto& [call, excused] : scope.excused) {
    text += fmt::format("Excused: {}, in {}\n", excuse_text(call, excused.most_bytes),
                        counted(excused.programs, "program"));
  }
  for (const auto& [what, programs] : scope.unmodelled) {
    text += fmt::format("Not judged: {}. {}.\n", counted(programs, "program"),
                        unmodelled_text(printable(what)));
  }
  if (scope.abandoned != 0) {
    text += fmt::format(
        "Not judged: {} that the subject could not be set up for, or that the time limit cut off\n",
        counted(scope.abandoned, "program"));
  }
  if (scope.schedules != 0) {
    text += fmt::format(
        "Threads: {} with overlapping calls, {} within a call, {} tried in other orders\n",
        counted(scope.schedules, "schedule"), counted(scope.switches, "pause"),
        counted(scope.orders_judged, "request"));
  }
  text += fmt::format("Ran: {}, {}, {}", counted(scope.driver_calls, "driver call"),
                      counted(scope.faults_fired, "injected fault"), counted(scope.ooms, "OOM"));
  if (scope.ended_early != 0) text += "; " + counted(scope.ended_early, "program") + " ended early";
  return text + "\n";
}

}  // namespace vmmref
