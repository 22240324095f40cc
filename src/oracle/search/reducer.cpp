#include "oracle/search/reducer.h"

#include "oracle/isolate/child_process.h"
#include "oracle/search/shrinker.h"
#include "program/live_blocks.h"

namespace vmmref {
namespace {

/// A hang that has been seen once need not be waited for as long again while it is shrunk.
constexpr std::chrono::milliseconds kShrinkingPatience{160};
/// Allocators wait up to 10 s for another thread to free.
constexpr std::chrono::seconds kLongestHonestSleep{11};

bool is_hang(const Violation& v) { return v.way == "hang" || v.way == kAsleep; }

}  // namespace

RunOptions Reducer::run_options(const Program& program, bool alone) const {
  RunOptions options{.thorough = is_cheap_to_watch(program), .close = !alone};
  if (!alone) options.inquiry = violation_.inquiry;
  options.patient = patient_;
  options.hasty = violation_.hasty;
  options.reuse_process = options_.reuse_process;
  options.patience = patience_for(program, kShrinkingPatience * (is_hang(violation_) ? 1 : 8));
  return options;
}

std::vector<Violation>::const_iterator Reducer::own_in(const RunResult& run) const {
  return std::ranges::find_if(run.violations, [&](const Violation& each) {
    return each.invariant == violation_.invariant && each.way == violation_.way &&
           each.signature == violation_.signature && each.site == violation_.site;
  });
}

Diagnosis Reducer::first_diagnosis(const Program& program) const {
  RunOptions options = run_options(program, false);
  options.trace = true;
  const RunResult run = run_once(program, execute_, options);
  const auto own = own_in(run);
  return own != run.violations.end() ? diagnose(run, *own, options_.symbolize)
                                     : diagnose({}, violation_, {});
}

/// A fault may show sooner, or more plainly, in a program that is a little different: one that asks
/// again after an OOM, tidies up in place of its last operation, or frees nothing.
Diagnosis Reducer::diagnosis(const Finding& finding) const {
  const Program& program = finding.program;
  RunOptions options = run_options(program, finding.violation.added.empty());
  const bool leaks = violation_.invariant == Invariant::no_leak;
  options.trace = true;
  // A crash may come of memory that was freed in any step.
  options.first_detailed_step = violation_.way == "crash" ? 0 : finding.violation.step;
  const RunResult run = options_.symbolize ? run_once(program, execute_, options) : RunResult{};
  const auto own = own_in(run);
  if (own == run.violations.end()) return diagnose({}, violation_, {});
  Diagnosis diagnosed = diagnose(run, *own, options_.symbolize);
  if (finding.needs_fault() || leaks || is_hang(violation_) || program.ops.empty() ||
      !diagnosed.cause.starts_with(name_of(violation_.invariant)))
    return diagnosed;
  const auto shows_in = [&](const Program& relative, std::optional<Invariant> inquiry) {
    options.inquiry = inquiry;
    options.close = false;
    options.first_detailed_step = UINT64_MAX;
    const auto cause =
        cause_in_relative(execute_(normalized(relative), options), *own, options_.symbolize);
    if (cause) diagnosed.cause = *cause;
    return cause.has_value();
  };
  Program tidied = program;
  tidied.ops.back() = op::Maintain{};
  Program unfreed = program;
  std::erase_if(unfreed.ops, [](const Op& op) { return std::holds_alternative<op::Free>(op); });
  (void)(shows_in(tidied, {}) || shows_in(program, Invariant::oom_report) ||
         shows_in(program, Invariant::honest_oom) || shows_in(unfreed, {}));
  return diagnosed;
}

std::optional<Finding> Reducer::attempt(const Program& program, bool alone, bool finally) const {
  RunOptions options = run_options(program, alone);
  if (finally) {
    options.log_calls = true;
    options.hasty = options.reuse_process = false;
    options.patience = violation_.way == kAsleep ? kLongestHonestSleep
                                                 : patience_for(program, std::chrono::seconds(2));
  }
  options.trace = !cause_.empty();
  RunResult run = run_once(program, execute_, options);
  const auto found = own_in(run);
  if (found == run.violations.end() ||
      (options.trace && diagnose(run, *found, options_.symbolize).cause != cause_))
    return std::nullopt;
  Finding finding{*found, program, std::move(run.calls)};
  run.violations.erase(found);
  finding.others = std::move(run.violations);
  return finding;
}

Program Reducer::essentials(Program program,
                            const std::function<bool(const Program&)>& is_known) const {
  const auto without = [&](auto is_needless, bool keeps_pools = true) {
    if (is_known(program)) return;
    Program candidate = program;
    std::erase_if(candidate.ops, is_needless);
    for (Op& op : candidate.ops) {
      if (auto* alloc = std::get_if<op::Alloc>(&op); alloc && !keeps_pools) alloc->pool = 0;
    }
    if (candidate.ops != program.ops && attempt(normalized(candidate), false))
      program = normalized(candidate);
  };
  // What comes after the violation cannot be needed, unless a dry run is about it.
  const std::size_t at = violation_.op_index;
  if (at < program.ops.size() && !std::holds_alternative<op::DryRun>(program.ops[at]))
    program.ops.resize(at + 1, op::Heal{});
  without(is_switch);
  without(is_fault);
  without(is_huge);
  without([](const Op& op) { return std::holds_alternative<op::Probe>(op) && is_in_pool(op); },
          false);
  for (const CallRow& row : kCalls)
    without([&](const Op& op) { return is_fault(op) && std::get<op::Fail>(op).call == row.call; });
  return program;
}

Program Reducer::shrunk(const Program& program, bool alone) const {
  std::uint64_t spent = 0;
  const auto keep_going = [&] { return spent < options_.budget && options_.keep_going(); };
  const auto still_fails = [&](const Program& candidate) {
    spent += candidate.ops.size();
    return (!options_.keep_config || candidate.config == program.config) &&
           attempt(candidate, alone);
  };
  return (alone ? prune : shrink)(program, still_fails, keep_going);
}

/// A fault may only have kept an operation from happening, or have stood in for a real shortage.
Program Reducer::without_needless_faults(const Program& program) const {
  if (!std::ranges::any_of(program.ops, is_fault) || is_hang(violation_)) return program;
  const std::optional<Finding> logged = attempt(program, false, true);
  // What the subject had been given when the first one fired.
  Bytes memory = 0;
  Bytes addresses = 0;
  for (const auto& [op_index, call, step] : logged ? logged->calls : std::vector<LoggedCall>{}) {
    const Bytes given =
        call.result == Result::success ? (call.bytes + 2 * MiB - 1) & -(2 * MiB) : 0;
    if (call.call == Call::create || call.call == Call::allocate) memory += given;
    if (call.call == Call::reserve) addresses += given;
    if (!call.injected || op_index >= program.ops.size()) continue;
    const Bytes capacity = capacity_of(program);
    const Op hit = program.ops[op_index];
    const Op most = op::Occupy{capacity - std::min(memory, capacity), call.device};
    const Op all = op::Occupy{capacity, call.device};
    const Op none = op::Occupy{0, call.device};
    for (const auto& ops : std::vector<std::vector<Op>>{
             {}, {most, hit}, {most, hit, none}, {all, hit, none}, {hit}}) {
      Program real = program;
      const auto at = real.ops.erase(real.ops.begin() + static_cast<std::ptrdiff_t>(op_index));
      real.ops.insert(at, ops.begin(), ops.end());
      std::erase_if(real.ops, is_fault);
      if (ops.size() == 1) real.driver.address_bytes = std::max(addresses, 2 * MiB);
      if (attempt(normalized(real), false)) return shrunk(real, false);
    }
    break;
  }
  return program;
}

/// A smaller request may break the invariant in the same way in another function. Shrinking is then
/// done again, with a trace of each attempt.
std::optional<Finding> Reducer::held_to_its_cause(const Program& program,
                                                  const Program& small) const {
  // A crash is held to its instruction already, and where an OOM is met says little.
  if (!options_.symbolize || !cause_.empty() || violation_.invariant == Invariant::terminates ||
      violation_.invariant == Invariant::honest_oom)
    return std::nullopt;
  const Diagnosis before = first_diagnosis(program);
  // Of several calls that were made to fail, the last may have come after the damage.
  if (!before.names_a_function() || !before.earlier_causes.empty() ||
      before.cause == first_diagnosis(small).cause)
    return std::nullopt;
  Reducer held = *this;
  held.cause_ = before.cause;
  const Program kept = held.shrunk(program, false);
  // The cause may only have named a fault that is not needed.
  for (std::size_t i = 0; i < kept.ops.size(); ++i) {
    Program without = kept;
    without.ops[i] = op::Settle{};
    if (is_fault(kept.ops[i]) && attempt(without, false)) return std::nullopt;
  }
  std::optional<Finding> found = held.finding(kept);
  return found && found->recurs ? found : std::nullopt;
}

std::optional<Finding> Reducer::finding(const Program& program) const {
  if (patient_) {
    Reducer quick = *this;
    quick.patient_ = false;
    if (quick.attempt(program, false)) return quick.finding(program);
  }
  // The checks' own operations follow the program as it shrinks. Then they become part of it.
  const Program first = shrunk(program, false);
  if (std::optional<Finding> held = held_to_its_cause(program, first)) return held;
  std::optional<Finding> found = attempt(without_needless_faults(first), false, true);
  if (!found && (is_hang(violation_) || (violation_.hasty && violation_.way == "growth")))
    return std::nullopt;
  if (!found) found = {.violation = violation_, .program = program, .recurs = false};
  if (found->recurs && !found->violation.added.empty()) {
    const Program whole = shrunk(expanded(found->program, found->violation), true);
    // A hang has been waited for in full once, which is enough.
    std::optional<Finding> alone = attempt(whole, true, !is_hang(violation_));
    if (alone) found = {alone->violation, whole, alone->calls, found->others};
  }
  found->diagnosis = diagnosis(*found);
  found->id = finding_id(found->violation, found->program);
  found->former_id = finding_id(violation_, first);
  return found;
}

}  // namespace vmmref
