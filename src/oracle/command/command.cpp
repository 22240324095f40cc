#include "oracle/command/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "oracle/isolate/ending.h"
#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// Without the numbers, which a fault shifts.
std::string kind_of(const std::string& message) {
  std::string kind;
  for (std::size_t at = 0; at < message.size();) {
    const std::size_t end = std::min(message.find(' ', at), message.size() - 1) + 1;
    if (std::isdigit(static_cast<unsigned char>(message[at])) == 0)
      kind += message.substr(at, end - at);
    at = end;
  }
  return kind;
}

/// The first message of a kind that the run with no fault did not have.
std::optional<std::string> news_in(const Tally& tally, const Tally& plain, Call failed) {
  for (const auto& [message, count] : tally) {
    const std::string kind = kind_of(message);
    // Nobody can free addresses that the driver refuses to unmap.
    if (failed == Call::unmap && kind.starts_with(name_of(Call::free_addresses))) continue;
    if (std::ranges::none_of(plain, [&](const auto& old) { return kind_of(old.first) == kind; }))
      return message;
  }
  return std::nullopt;
}

/// What was still held beyond what is with no fault, and beyond what the failed call kept.
Ledger further_leak(const RunReport& run, const RunReport& plain) {
  Ledger further;
  for (const auto field : {&Ledger::held_bytes, &Ledger::address_bytes, &Ledger::events}) {
    std::uint64_t allowed = run.stuck.*field;
    for (const Leak& leak : plain.leaks) allowed += leak.ledger.*field;
    for (const Leak& leak : run.leaks) further.*field += leak.ledger.*field;
    further.*field -= std::min(further.*field, allowed);
  }
  // A run that ends early may leak one block and never get to a larger one that is always kept.
  // Amounts that came back together leave a negative figure, and then sizes tell nothing.
  if (plain.leaks.empty() || run.held_by_size.size() != plain.held_by_size.size()) return further;
  Bytes other_bytes = 0;
  for (std::size_t i = 0; i < run.held_by_size.size(); ++i) {
    if (run.held_by_size[i] < 0 || plain.held_by_size[i] < 0) return further;
    other_bytes += std::max<std::int64_t>(run.held_by_size[i] - plain.held_by_size[i], 0);
  }
  further.held_bytes = other_bytes - std::min(other_bytes, run.stuck.held_bytes);
  return further;
}

bool has_sanitizer_report(const RunReport& run) {
  return run.output.find("Sanitizer: ") != std::string::npos ||
         run.output.find(": runtime error: ") != std::string::npos;
}

CommandSweep::Group group_for(const ProcessFault& armed, const RunReport& run,
                              const CommandSweep& sweep) {
  const Fault& fault = armed.fault;
  if (!run.has_fired(armed))
    return {"", "not-reached", false, {}, {"the command did not make this call again"}};
  CommandSweep::Group group;
  const auto note = [&](const char* outcome, const std::string& detail, bool is_finding = true) {
    if (group.outcome.empty()) group.outcome = outcome;
    group.is_finding |= is_finding;
    group.details.push_back(detail);
  };
  const std::string said = last_words(run.output);
  const int signal =
      run.signal != 0 || sweep.plain.inner_signal != 0 ? run.signal : run.inner_signal;
  if (run.timed_out) {
    note("hang", fmt::format("it had not ended after {:.0f} s", sweep.patience_seconds));
  } else if (signal != 0) {
    note("crash", fmt::format("it crashed ({}){}", strsignal(signal), said));
  } else if (has_sanitizer_report(run) && !has_sanitizer_report(sweep.plain)) {
    note("crash", "a sanitizer reported" + said);
  }
  const bool died = group.is_finding;
  if (const auto news = news_in(run.misuse, sweep.plain.misuse, fault.call))
    note("misuse", printable(*news));
  if (const auto news = news_in(run.races, sweep.plain.races, fault.call))
    note("race", printable(*news));
  if (died) return group;
  const std::string held = ledger_text(further_leak(run, sweep.plain));
  const bool gave_up = run.exit_status != 0 && run.left_early;
  if (!held.empty() && !gave_up) note("leak", "it leaked " + held);
  if (const auto news = news_in(run.unmodelled, sweep.plain.unmodelled, fault.call))
    note("not-modelled", "the stand-ins do not model " + printable(*news), false);
  if (run.exit_status != 0)
    note("exit", fmt::format("it exited with status {}{}", run.exit_status, said), false);
  if (!held.empty() && gave_up) note("exit", "exit() excuses the " + held + " that it held", false);
  if (group.outcome.empty()) note("survived", "it exited with status 0", false);
  return group;
}

}  // namespace

bool RunReport::has_fired(const ProcessFault& armed) const {
  for (std::size_t process = 1; process <= calls.size(); ++process) {
    const bool is_meant = armed.process == 0 || armed.process == process;
    if (is_meant && calls[process - 1][armed.fault.call] >= armed.fault.nth) return true;
  }
  return false;
}

bool RunReport::has_foreign_runtime() const {
  return std::ranges::any_of(
      unmodelled, [](const auto& each) { return each.first.starts_with(kForeignRuntime); });
}

std::string ledger_text(const Ledger& held) {
  std::vector<std::string> parts;
  if (held.held_bytes != 0) parts.push_back(rounded_size_text(held.held_bytes) + " of memory");
  if (held.address_bytes != 0) {
    parts.push_back(rounded_size_text(held.address_bytes) + " of reserved addresses");
  }
  if (held.events != 0) parts.push_back(counted(held.events, "event"));
  return fmt::format("{}", fmt::join(parts, ", "));
}

void CommandSweep::add(const ProcessFault& armed, const RunReport& run,
                       const std::vector<Frame>& stack) {
  Group fresh = group_for(armed, run, *this);
  fresh.cause = fmt::format("{}.{}@{}", fresh.outcome, name_of(armed.fault.call),
                            culprit_among(stack, false));
  fresh.stack = stack;
  const auto rank = [](const ProcessFault& each) {
    return std::pair(each.process, each.fault.nth);
  };
  auto group = std::ranges::find(groups, fresh.cause, &Group::cause);
  if (group == groups.end()) {
    const auto place =
        fresh.is_finding ? groups.begin() + std::ptrdiff_t(findings()) : groups.end();
    group = groups.insert(place, fresh);
  } else if (rank(armed) < rank(group->faults[0])) {
    group->details = fresh.details;
    group->stack = stack;
  }
  group->faults.insert(std::ranges::upper_bound(group->faults, rank(armed), {}, rank), armed);
}

bool CommandSweep::can_be_swept() const {
  return plain.exit_status == 0 && plain.signal == 0 && plain.judged_calls_of_ended != 0;
}

std::uint64_t CommandSweep::tried() const {
  std::uint64_t count = 0;
  for (const Group& group : groups) count += group.faults.size();
  return count;
}

std::size_t CommandSweep::findings() const {
  return static_cast<std::size_t>(std::ranges::count(groups, true, &Group::is_finding));
}

bool CommandSweep::failed() const {
  return findings() != 0 || (plain.failed() && !plain.timed_out);
}

std::string CommandSweep::shortfall() const {
  if (was_interrupted) return "it was ended by a signal";
  if (plain.timed_out) return "with no fault the command outlasted the budget; raise --seconds";
  if (!can_be_swept())
    return "with no fault the command must exit with 0, and use memory or streams";
  if (plain.has_foreign_runtime()) return "a runtime in the command could not be reached";
  if (places_left != 0) {
    return fmt::format("no call was failed from {} in the code; raise --seconds",
                       counted(places_left, "place"));
  }
  std::uint64_t unjudged = 0;
  for (const Group& group : groups)
    unjudged += group.outcome.starts_with("not-") ? group.faults.size() : 0;
  return 2 * unjudged > tried() ? "most runs could not be judged" : "";
}

}  // namespace vmmref
