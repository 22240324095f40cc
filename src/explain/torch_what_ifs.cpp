// What PyTorch's own allocator would have needed.
#include <algorithm>
#include <bit>

#include "explain/cause/advice.h"
#include "explain/explain.h"
#include "explain/placement.h"
#include "explain/scan.h"
#include "explain/torch_start.h"
#include "program/operations.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr const char* kExpandable = "expandable_segments:True";
constexpr std::uint64_t kTorchSteps = 24;

RunResult run_under(const Executor& torch, Program& program, Bytes capacity_bytes,
                    bool stop_at_oom) {
  program.capacity_bytes = std::min(capacity_bytes, kMaxCapacityBytes);
  return torch(
      program,
      {.thorough = false, .close = false, .stop_at_oom = stop_at_oom, .checked_ops = SIZE_MAX});
}

/// Why the replay cannot be trusted, if it cannot.
std::optional<std::string> divergence(const Trace& trace, const Executor& torch, Program program,
                                      const Explanation& explanation) {
  const std::size_t failed_op =
      program.ops.size() - trace.events.size() + explanation.request->event;
  program.ops.resize(failed_op + 1, op::Heal{});
  const RunResult run = run_under(torch, program, *explanation.capacity_bytes, false);
  if (run.stopped) return "the replay did not get that far";
  const auto was_served = [&](std::size_t op) {
    return !std::holds_alternative<op::Probe>(program.ops[op]);
  };
  if (std::any_of(run.oom_ops.begin(), run.oom_ops.end(), was_served)) {
    return "it runs out earlier, at a request that the job was given";
  }
  if (run.oom_ops.empty() || run.oom_ops.back() != failed_op) return "it serves that request";
  return std::nullopt;
}

std::optional<Bytes> smallest_device(const Executor& torch, Program program, Bytes least_bytes,
                                     const Activity& on_activity) {
  if (least_bytes > kMaxCapacityBytes / 2) return std::nullopt;
  // With what it takes on a roomy device, it never has to give anything back.
  const Bytes roomy = std::max(capacity_of(program), 4 * least_bytes);
  const RunResult at_ease = run_under(torch, program, roomy, true);
  if (at_ease.stopped || at_ease.ooms != 0) return std::nullopt;
  const Bytes unit = std::max(kSmallestPageBytes, std::bit_floor(least_bytes / 1024));
  return scan_down({least_bytes, at_ease.stats.at(0).reserved_bytes.peak, unit, kTorchSteps},
                   [&](Bytes size) {
                     on_activity(rounded_size_text(size));
                     const RunResult run = run_under(torch, program, size, true);
                     return run.ooms == 0 && run.errors == 0 && !run.stopped;
                   });
}

bool fits_under(const Trace& trace, const Executor& torch, const Rerun& rerun, bool descending) {
  Program program = to_torch_program(trace, rerun.settings, descending);
  drop_caught_ooms(trace, program, true);
  std::vector<Op> ops;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const auto* alloc = i + trace.events.size() < program.ops.size()
                            ? nullptr
                            : std::get_if<op::Alloc>(&program.ops[i]);
    if (alloc != nullptr && rerun.trim_site != 0 &&
        trace.blocks[alloc->block].site == rerun.trim_site)
      ops.emplace_back(op::Maintain{op::Maintain::Action::trim});
    ops.push_back(std::move(program.ops[i]));
  }
  program.ops = std::move(ops);
  const RunResult run = run_under(torch, program, rerun.capacity_bytes, true);
  return run.ooms == 0 && run.errors == 0 && !run.stopped;
}

}  // namespace

void add_torch_what_ifs(const Trace& trace, const Executor& torch, const std::string& title,
                        const Activity& on_activity, Explanation& explanation) {
  std::vector<std::string>& caveats = explanation.caveats;
  bool descending = has_descending_addresses(trace);
  const Program recorded = to_torch_program(trace, {}, descending);
  if (trace.torch_settings && explanation.request && explanation.verdict != Verdict::no_oom) {
    const Replayer fits = [&](const Rerun& rerun) {
      on_activity("trying advice under " + title);
      return fits_under(trace, torch, rerun, descending);
    };
    if (!explanation.capacity_bytes) {
      // Lifting a limit can be tried without knowing it.
      if (explanation.causes == std::vector{OomCause::limit}) advise(&trace, fits, explanation);
      caveats.emplace_back(
          "PyTorch's what-ifs are withheld: replaying the OOM first needs --capacity.");
      return;
    }
    on_activity("replaying the OOM under " + title);
    std::optional<std::string> why = divergence(trace, torch, recorded, explanation);
    // The driver keeps to no one order, and the other may be the one that mattered.
    if (why && !divergence(trace, torch, to_torch_program(trace, {}, !descending), explanation)) {
      why.reset();
      descending = !descending;
    }
    explanation.recurs = !why;
    if (why) {
      caveats.push_back(fmt::format(
          "The OOM does not recur under {} with the recorded settings: {}. So PyTorch's what-ifs "
          "are withheld. The verdict does not depend on them.",
          title, *why));
      return;
    }
    caveats.push_back(fmt::format("The OOM recurs under {} with the recorded settings.", title));
    advise(&trace, fits, explanation);
  }

  std::vector<std::string> settings{"", kExpandable};
  if (recorded.config != settings[0] && recorded.config != settings[1])
    settings.push_back(recorded.config);
  Program plain = to_program(trace);
  drop_caught_ooms(trace, plain);
  const Bytes least = place_all(plain, kSmallestPageBytes).packed_bytes;
  for (const std::string& setting : settings) {
    const bool as_recorded = trace.torch_settings == setting;
    Program program = to_torch_program(trace, setting, descending);
    drop_caught_ooms(trace, program);
    const std::string label =
        (setting.empty() ? "default" : setting) + (as_recorded ? " (as recorded)" : "");
    const auto on_size = [&](const std::string& size) {
      on_activity(fmt::format("sizing {}, {}: {}", title, label, size));
    };
    explanation.what_ifs.push_back({title, label, smallest_device(torch, program, least, on_size)});
  }
  if (trace.torch_settings && recorded.ops.size() != trace.initial_blocks + trace.events.size()) {
    caveats.emplace_back(
        "The history starts late. Only the recorded mode starts from the job's own segments and "
        "holes; the others start from its live blocks alone, which flatters them.");
  }
}

}  // namespace vmmref
