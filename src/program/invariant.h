// The names by which programs and reports refer to the invariants of docs/invariants.md.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace vmmref {

enum class Invariant : std::uint8_t {
  // Seen from inside.
  tiling,
  coalesced,
  free_index,
  backing,
  handles,
  best_fit,
  // Seen from outside.
  disjoint,
  accessible,
  contents,
  ordered,
  legal_calls,
  stats,
  failure_atomic,
  honest_oom,
  oom_report,
  no_leak,
  terminates,
  dry_run,
  // Only on request.
  waste,
  deterministic,
  // Only for a subject that has these operations.
  graph,
  asleep,
};

inline constexpr std::array<std::string_view, 22> kInvariantNames{
    "tiling",         "coalesced",     "free-index", "backing", "handles",     "best-fit",
    "disjoint",       "accessible",    "contents",   "ordered", "legal-calls", "stats",
    "failure-atomic", "honest-oom",    "oom-report", "no-leak", "terminates",  "dry-run",
    "waste",          "deterministic", "graph",      "asleep"};

inline std::string_view name_of(Invariant invariant) {
  return kInvariantNames.at(static_cast<std::size_t>(invariant));
}

}  // namespace vmmref
