#include "oracle/search/finding.h"

#include "oracle/isolate/child_process.h"
#include "oracle/search/shrinker.h"
#include "program/live_blocks.h"

namespace vmmref {
namespace {

/// A hang that has been seen once need not be waited for as long again while it is shrunk.
constexpr std::chrono::milliseconds kShrinkingPatience{160};
/// Allocators wait up to 10 s for another thread to free.
constexpr std::chrono::seconds kLongestHonestSleep{11};

bool is_fault(const Op& op) { return std::holds_alternative<op::Fail>(op); }

/// What an operation asks for, which is nothing unless it is a request.
op::Probe request_of(const Op& op) {
  if (const auto* alloc = std::get_if<op::Alloc>(&op)) return {alloc->bytes, 0, 0, alloc->pool};
  return std::holds_alternative<op::Probe>(op) ? std::get<op::Probe>(op) : op::Probe{};
}
/// Larger than any device, where arithmetic goes wrong and not allocation.
bool is_huge(const Op& op) { return request_of(op).bytes >= TiB; }
bool is_in_pool(const Op& op) { return request_of(op).pool != 0; }
bool is_hang(const Violation& v) { return v.cause == "hang" || v.cause == kAsleep; }

bool has_op(const Program& program, bool (*test)(const Op&)) {
  return std::any_of(program.ops.begin(), program.ops.end(), test);
}

/// Each but the first with the "." or "+" that leads it.
std::set<std::string_view> parts_of(std::string_view id) {
  std::set<std::string_view> parts;
  while (!id.empty())
    id.remove_prefix(parts.insert(id.substr(0, id.find_first_of(".+", 1))).first->size());
  return parts;
}

}  // namespace

bool Finding::needs_fault() const { return has_op(program, is_fault); }

std::string finding_id(const Violation& violation, const Program& program) {
  std::string id(name_of(violation.invariant));
  if (!violation.cause.empty()) id += "." + violation.cause;
  if (!violation.signature.empty()) id += "." + violation.signature;
  if (has_op(program, is_in_pool)) id += ".pool";
  if (has_op(program, is_huge)) id += ".huge";
  std::set<std::string_view> failed;
  for (const Op& op : program.ops) {
    if (const auto* fail = std::get_if<op::Fail>(&op)) failed.insert(name_of(fail->call));
  }
  for (const std::string_view call : failed) id.append("+").append(call);
  return id;
}

bool covers(std::string_view known, std::string_view id) {
  const bool names_a_call = known.starts_with("ordered.cu") || known.starts_with("legal-calls.cu");
  if (known.find('+') == std::string_view::npos && !names_a_call) return known == id;
  const std::set<std::string_view> has = parts_of(known);
  const std::set<std::string_view> wants = parts_of(id);
  return std::includes(wants.begin(), wants.end(), has.begin(), has.end()) &&
         std::all_of(wants.begin(), wants.end(), [&](std::string_view part) {
           return has.contains(part) || part.starts_with('+') || part == ".pool" || part == ".huge";
         });
}

std::optional<Finding> Reducer::attempt(const Program& program, bool alone, bool finally) const {
  RunOptions options{.thorough = program.ops.size() < 1000, .log_calls = finally, .close = !alone};
  if (!alone) options.inquiry = violation_.inquiry;
  options.patient = patient_;
  options.hasty = violation_.hasty && !finally;
  options.patience = is_hang(violation_) ? kShrinkingPatience : 8 * kShrinkingPatience;
  if (finally)
    options.patience = violation_.cause == kAsleep ? kLongestHonestSleep : std::chrono::seconds(2);
  RunResult run = run_once(program, execute_, options);
  const auto found = std::find_if(run.violations.begin(), run.violations.end(), [&](auto& each) {
    return each.invariant == violation_.invariant && each.cause == violation_.cause &&
           each.signature == violation_.signature && each.site == violation_.site;
  });
  if (found == run.violations.end()) return std::nullopt;
  const Violation violation = std::move(*found);
  run.violations.erase(found);
  return Finding{violation, program, std::move(run.calls), std::move(run.violations)};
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
  // What comes after the violation cannot be needed.
  program.ops.resize(std::min(program.ops.size(), violation_.op_index + 1), op::Heal{});
  without(is_fault);
  without(is_huge);
  without([](const Op& op) { return std::holds_alternative<op::Probe>(op) && is_in_pool(op); },
          false);
  for (const CallRow& row : kCalls)
    without([&](const Op& op) { return is_fault(op) && std::get<op::Fail>(op).call == row.call; });
  return program;
}

Program Reducer::shrunk(const Program& program, bool alone) const {
  const auto still_fails = [&](const Program& candidate) {
    return (!options_.keep_config || candidate.config == program.config) &&
           attempt(candidate, alone);
  };
  return (alone ? prune : shrink)(program, still_fails, options_.keep_going);
}

/// A fault may only have kept an operation from happening, or have stood in for a real shortage.
Program Reducer::without_needless_faults(const Program& program) const {
  if (!has_op(program, is_fault) || is_hang(violation_)) return program;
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
    const Bytes capacity = program.capacity_bytes.value_or(MockConfig{}.capacity_bytes);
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

std::optional<Finding> Reducer::finding(const Program& program) const {
  if (patient_) {
    Reducer quick = *this;
    quick.patient_ = false;
    if (quick.attempt(program, false)) return quick.finding(program);
  }
  // The checks' own operations follow the program as it shrinks. Then they become part of it.
  const Program first = shrunk(program, false);
  std::optional<Finding> found = attempt(without_needless_faults(first), false, true);
  if (!found && (is_hang(violation_) || (violation_.hasty && violation_.cause == "growth")))
    return std::nullopt;
  if (!found) found = {.violation = violation_, .program = program, .recurs = false};
  if (found->recurs && !found->violation.added.empty()) {
    const Program whole = shrunk(expanded(found->program, found->violation), true);
    // A hang has been waited for in full once, which is enough.
    std::optional<Finding> alone = attempt(whole, true, !is_hang(violation_));
    if (alone) found = {alone->violation, whole, alone->calls, found->others};
  }
  found->id = finding_id(found->violation, found->program);
  found->former_id = finding_id(violation_, first);
  return found;
}

}  // namespace vmmref
