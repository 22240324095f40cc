#include "oracle/finding.h"

#include <algorithm>
#include <set>

#include "oracle/shrinker.h"
#include "program/live_blocks.h"

namespace vmmref {
namespace {

/// A hang that has been seen once need not be waited for as long again while it is shrunk.
constexpr std::chrono::milliseconds kShrinkingPatience{160};
/// Allocators wait up to 10 s for another thread to free.
constexpr std::chrono::seconds kLongestHonestSleep{12};

bool is_fault(const Op& op) { return std::holds_alternative<op::Fail>(op); }

/// Larger than any device, where arithmetic goes wrong and not allocation.
bool is_huge(const Op& op) {
  const auto* alloc = std::get_if<op::Alloc>(&op);
  const auto* probe = std::get_if<op::Probe>(&op);
  return (alloc != nullptr && alloc->bytes >= TiB) || (probe != nullptr && probe->bytes >= TiB);
}

bool is_in_pool(const Op& op) {
  return std::holds_alternative<op::Alloc>(op) && std::get<op::Alloc>(op).pool != 0;
}

template <class Test>
bool has_op(const Program& program, Test test) {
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
  constexpr std::array<std::string_view, 2> kByCall{"ordered.cu", "legal-calls.cu"};
  const bool names_a_call =
      std::any_of(kByCall.begin(), kByCall.end(),
                  [&](std::string_view start) { return known.starts_with(start); });
  if (known.find('+') == std::string_view::npos && !names_a_call) return known == id;
  const std::set<std::string_view> has = parts_of(known);
  const std::set<std::string_view> wants = parts_of(id);
  return std::includes(wants.begin(), wants.end(), has.begin(), has.end()) &&
         std::all_of(wants.begin(), wants.end(), [&](std::string_view part) {
           return has.contains(part) || part.starts_with('+') || part == ".pool" || part == ".huge";
         });
}

Reducer::Reducer(const Executor& execute, const Violation& violation, Options options)
    : execute_(execute), violation_(violation), options_(std::move(options)) {}

bool Reducer::is_the_one(const Violation& violation) const {
  return violation.invariant == violation_.invariant && violation.cause == violation_.cause;
}

bool Reducer::still_fails(const Program& program) const {
  if (!options_.keep_going()) return false;
  RunOptions options{.thorough = program.ops.size() < 1000};
  const bool hangs = violation_.cause == "hang" || violation_.cause == kAsleep;
  options.patience = hangs ? kShrinkingPatience : 8 * kShrinkingPatience;
  const RunResult run = run_program(program, execute_, options);
  return std::any_of(run.violations.begin(), run.violations.end(),
                     [&](const Violation& violation) { return is_the_one(violation); });
}

Program Reducer::essentials(Program program,
                            const std::function<bool(const Program&)>& is_known) const {
  const auto attempt = [&](auto edit) {
    if (is_known(program)) return;
    Program candidate = program;
    edit(candidate.ops);
    if (candidate.ops == program.ops) return;
    candidate = normalized(candidate);
    if (still_fails(candidate)) program = std::move(candidate);
  };
  // What comes after the violation cannot be needed.
  program.ops.resize(std::min(program.ops.size(), violation_.op_index + 1), op::Heal{});
  attempt([](std::vector<Op>& ops) { std::erase_if(ops, is_fault); });
  attempt([](std::vector<Op>& ops) { std::erase_if(ops, is_huge); });
  attempt([](std::vector<Op>& ops) {
    for (Op& op : ops) {
      if (is_in_pool(op)) std::get<op::Alloc>(op).pool = 0;
    }
  });
  for (int call = 0; call < kCallCount; ++call) {
    attempt([&](std::vector<Op>& ops) {
      std::erase_if(ops, [&](const Op& op) {
        return is_fault(op) && std::get<op::Fail>(op).call == static_cast<Call>(call);
      });
    });
  }
  return program;
}

std::optional<Finding> Reducer::finding(const Program& program) const {
  Finding finding;
  finding.program = shrink(
      program,
      [&](const Program& candidate) {
        return (!options_.keep_config || candidate.config == program.config) &&
               still_fails(candidate);
      },
      options_.keep_going);
  RunOptions options{.thorough = finding.program.ops.size() < 1000, .log_calls = true};
  options.patience = violation_.cause == kAsleep ? kLongestHonestSleep : std::chrono::seconds(2);
  RunResult run = run_program(finding.program, execute_, options);
  const auto found =
      std::find_if(run.violations.begin(), run.violations.end(),
                   [&](const Violation& violation) { return is_the_one(violation); });
  if (found == run.violations.end()) return std::nullopt;
  finding.violation = *found;
  run.violations.erase(found);
  finding.others = std::move(run.violations);
  finding.calls = std::move(run.calls);
  finding.id = finding_id(finding.violation, finding.program);
  return finding;
}

}  // namespace vmmref
