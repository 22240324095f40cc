// Judges a program's `expect` lines.
#include <algorithm>

#include "oracle/runner.h"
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

std::optional<std::uint64_t> from_stats(Figure figure, const Stats& stats, bool full) {
  switch (figure) {
    case Figure::requested:
      return stats.requested_bytes.current;
    case Figure::allocated:
      return stats.allocated_bytes.current;
    case Figure::reserved:
      return stats.reserved_bytes.current;
    case Figure::peak_requested:
      return stats.requested_bytes.peak;
    case Figure::peak_allocated:
      return stats.allocated_bytes.peak;
    case Figure::peak_reserved:
      return stats.reserved_bytes.peak;
    default:
      break;
  }
  if (!full) return std::nullopt;
  if (figure == Figure::growths) return stats.growths;
  if (figure == Figure::remaps) return stats.remaps;
  if (figure == Figure::compactions) return stats.compactions;
  return stats.retries;
}

std::uint64_t from_pools(Figure figure, const Snapshot& state, std::size_t pool, Address address) {
  Bytes value = 0;
  if (figure == Figure::offset) {
    for (const Snapshot::Pool& each : state.pools) {
      if (address - state.base >= each.begin) value = address - state.base - each.begin;
    }
  } else if (pool < state.pools.size()) {
    for (const Block& block : state.pools[pool].blocks) {
      if (!block.is_free()) continue;
      value = figure == Figure::total_free ? value + block.size : std::max(value, block.size);
    }
  }
  return value;
}

}  // namespace

std::optional<std::uint64_t> Runner::figure(Figure figure) {
  if (figure == Figure::waited_ms) {
    return std::chrono::duration_cast<std::chrono::milliseconds>(mock_.clock().now()).count();
  }
  if (figure != Figure::total_free && figure != Figure::max_free && figure != Figure::offset) {
    const bool full = traits_.has_full_stats;
    return from_stats(
        figure, full ? *subject_->stats(last_.device) : checker_.shadow().stats.at(last_.device),
        full);
  }
  const OomReport* report = last_.status.report();
  if (report != nullptr && figure != Figure::offset) {
    return figure == Figure::total_free ? report->total_free_bytes : report->max_free_bytes;
  }
  if (!traits_.config) {
    const auto space = last_.free_space ? last_.free_space : subject_->free_space(last_.device);
    if (!space || figure == Figure::offset) return std::nullopt;
    return figure == Figure::total_free ? space->total_bytes : space->largest_bytes;
  }
  Snapshot state;
  subject_->take_snapshot(state, last_.device);
  const std::size_t pool =
      last_.request_bytes == 0 ? 0 : model::pool_for(*traits_.config, last_.request_bytes);
  return from_pools(figure, state, pool, last_.address);
}

void Runner::run(const op::Expect& op) {
  // A violation stops the run, and the closing checks are still to come: run_program judges these.
  if (op.outcome == Outcome::violation) return;
  const auto unmet = [&](std::string message) {
    result_.unmet.push_back({op_index_, std::move(message)});
  };
  const Outcome outcome = outcome_of(last_.status);
  if (outcome != op.outcome) {
    return unmet(fmt::format("expected {}, but the outcome was {}",
                             word_for(kOutcomeWords, op.outcome),
                             word_for(kOutcomeWords, outcome)));
  }
  const OomReport* report = last_.status.report();
  const std::string_view cause = report != nullptr ? name_of(report->cause) : "not given";
  if (!op.name.empty() && op.name != cause) {
    unmet(fmt::format("expected the cause {}, but it was {}", op.name, cause));
  }
  for (const op::Expect::Claim& claim : op.claims) {
    const auto text = [&](std::uint64_t value) {
      return is_size(claim.figure) ? size_text(value) : std::to_string(value);
    };
    const std::optional<std::uint64_t> value = figure(claim.figure);
    if (value == claim.value) continue;
    if (value && claim.relation == (*value < claim.value ? op::Expect::Relation::at_most
                                                         : op::Expect::Relation::at_least))
      continue;
    unmet(fmt::format("expected {}={}, but it is {}", word_for(kFigureWords, claim.figure),
                      text(claim.value), value ? text(*value) : "not known for this subject"));
  }
}

}  // namespace vmmref
