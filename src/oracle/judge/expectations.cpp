// Judges a program's `expect` lines.
#include "oracle/judge/runner.h"
#include "program/words.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

using Figure = op::Expect::Figure;
using Outcome = op::Expect::Outcome;

Outcome outcome_of(const Status& status) {
  if (status.ok()) return Outcome::ok;
  if (is_oom(status)) return Outcome::oom;
  return status.code() == Status::Code::device_lost ? Outcome::lost : Outcome::error;
}

std::optional<FreeSpace> free_space_of(const Watched& run, const Snapshot& state) {
  const auto& [status, device, request_bytes] = run.app.last;
  if (const OomReport* report = status.report())
    return FreeSpace{report->total_free_bytes, report->max_free_bytes};
  if (!run.app.traits.config) return run.app.subject->free_space(device);
  const auto pool = request_bytes == 0 ? 0 : model::pool_for(*run.app.traits.config, request_bytes);
  return pool < state.pools.size() ? model::free_space(state.pools[pool]) : FreeSpace{};
}

std::map<Figure, std::uint64_t> known_figures(const Watched& run) {
  const Stats& stats = run.figures.at(run.app.last.device);
  std::map<Figure, std::uint64_t> known{
      {Figure::requested, stats.requested_bytes.current},
      {Figure::allocated, stats.allocated_bytes.current},
      {Figure::reserved, stats.reserved_bytes.current},
      {Figure::peak_requested, stats.requested_bytes.peak},
      {Figure::peak_allocated, stats.allocated_bytes.peak},
      {Figure::peak_reserved, stats.reserved_bytes.peak},
      {Figure::waited_ms, run.app.mock.clock().now() / std::chrono::milliseconds(1)}};
  if (run.app.traits.has_full_stats) {
    known.insert({{Figure::growths, stats.growths},
                  {Figure::remaps, stats.remaps},
                  {Figure::compactions, stats.compactions},
                  {Figure::retries, stats.retries}});
  }
  Snapshot state;
  if (run.app.traits.config) run.app.subject->take_snapshot(state, run.app.last.device);
  if (run.app.traits.config) known[Figure::offset] = 0;
  for (const Snapshot::Pool& pool : state.pools) {
    const Bytes offset = run.app.last_address - state.base;
    if (offset >= pool.begin) known[Figure::offset] = offset - pool.begin;
  }
  try {
    if (const auto space = free_space_of(run, state)) {
      known.insert(
          {{Figure::total_free, space->total_bytes}, {Figure::max_free, space->largest_bytes}});
    }
  } catch (const std::runtime_error&) {  // They are then not known.
  }
  return known;
}

}  // namespace

std::vector<std::string> unmet_claims(const op::Expect& expect, const Watched& run) {
  if (expect.outcome == Outcome::violation) return {};
  const Outcome outcome = outcome_of(run.app.last.status);
  if (outcome != expect.outcome) {
    return {fmt::format("expected {}, but the outcome was {}",
                        word_for(kOutcomeWords, expect.outcome), word_for(kOutcomeWords, outcome))};
  }
  std::vector<std::string> unmet;
  const OomReport* report = run.app.last.status.report();
  const std::string_view cause = report != nullptr ? name_of(report->cause) : "not given";
  if (!expect.name.empty() && expect.name != cause)
    unmet.push_back(fmt::format("expected the cause {}, but it was {}", expect.name, cause));
  if (expect.claims.empty()) return unmet;
  const std::map<Figure, std::uint64_t> known = known_figures(run);
  for (const op::Expect::Claim& claim : expect.claims) {
    const auto text = [&](std::uint64_t value) {
      return is_size(claim.figure) ? size_text(value) : std::to_string(value);
    };
    const auto found = known.find(claim.figure);
    if (found != known.end() &&
        (found->second >= claim.value || claim.relation == op::Expect::Relation::at_most) &&
        (found->second <= claim.value || claim.relation == op::Expect::Relation::at_least))
      continue;
    unmet.push_back(
        fmt::format("expected {}{}{}, but it is {}", word_for(kFigureWords, claim.figure),
                    word_for(kRelationWords, claim.relation), text(claim.value),
                    found != known.end() ? text(found->second) : "not known for this subject"));
  }
  return unmet;
}

void judge_expected_violations(const Program& program, RunResult& result) {
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const auto* expect = std::get_if<op::Expect>(&program.ops[i]);
    if (expect == nullptr || expect->outcome != Outcome::violation) continue;
    const bool met =
        std::any_of(result.violations.begin(), result.violations.end(),
                    [&](const Violation& v) { return name_of(v.invariant) == expect->name; });
    result.violation_expected |= met;
    if (met) continue;
    result.unmet.push_back({i, "expected a violation of " + expect->name + ", but there was none"});
  }
}

}  // namespace vmmref
