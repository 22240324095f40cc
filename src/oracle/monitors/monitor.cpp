// The table of monitors.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

extern const MakeMonitor watch_terminates, watch_notes, watch_disjoint, watch_handles,
    watch_failure_atomic, watch_accessible, watch_contents, watch_stats, watch_counts,
    watch_oom_report, watch_honest_oom, watch_fresh_start, watch_no_leak, watch_dry_run,
    watch_peaks, watch_listed_tiling, watch_listed_books, watch_listed_owners,
    watch_listed_best_fit, watch_waste, watch_deterministic, watch_graph, watch_asleep,
    watch_imports, watch_scopes, watch_orders;

std::span<const MonitorRow> monitor_rows() {
  using enum Invariant;
  using enum Overlap;
  static const auto kRows = std::to_array<MonitorRow>({
      {terminates, watch_terminates, Harm::blinds, judges},
      {legal_calls, watch_notes, Harm::ends, judges},
      {graph, watch_graph, Harm::blinds, judges, "capture_begin"},
      {asleep, watch_asleep, Harm::blinds, judges, "sleep"},
      {ordered, watch_notes, Harm::ends, judges},
      {disjoint, watch_disjoint, Harm::blinds, judges},
      {handles, watch_handles, Harm::blinds},
      {failure_atomic, watch_failure_atomic, Harm::ends, judges},
      {accessible, watch_accessible, Harm::blinds, judges},
      {contents, watch_contents, Harm::blinds, judges},
      {accessible, watch_imports},
      {disjoint, watch_scopes},
      {stats, watch_stats, Harm::none, waits, "stats"},
      {tiling, watch_listed_tiling, Harm::none, waits, "blocks"},
      {coalesced, watch_listed_books, Harm::none, waits, "blocks"},
      {free_index, watch_listed_books, Harm::none, waits, "free_index"},
      {handles, watch_listed_owners, Harm::none, waits, "blocks"},
      {stats, watch_listed_books, Harm::none},
      {best_fit, watch_listed_best_fit, Harm::none, waits, "claims"},
      {stats, watch_peaks, Harm::none, waits, "peaks", "peaks"},
      {stats, watch_counts, Harm::none},
      {tiling, check_tiling, Harm::blinds},
      {coalesced, check_coalesced},
      {free_index, check_free_index},
      {backing, check_backing},
      {handles, check_owners},
      {oom_report, check_report},
      {honest_oom, check_promise},
      {best_fit, check_best_fit},
      {terminates, check_effort},
      {stats, check_figures},
      {no_leak, check_holdings},
      {tiling, check_books},
      {oom_report, watch_oom_report, Harm::none, waits, "free_space"},
      {honest_oom, watch_honest_oom, Harm::none},
      {honest_oom, watch_fresh_start, Harm::none},
      {honest_oom, watch_orders, Harm::none, judges},
      {no_leak, watch_no_leak, Harm::none, waits, "trim"},
      {dry_run, watch_dry_run},
      {waste, watch_waste, Harm::none},
      {deterministic, watch_deterministic, Harm::none},
  });
  return kRows;
}

std::vector<Need> all_needs() {
  std::vector<Need> needs;
  for (const MonitorRow& row : monitor_rows()) {
    if (!row.needs.empty())
      needs.push_back({row.part.empty() ? name_of(row.invariant) : row.part, row.needs});
  }
  for (const Invariant on_top : {Invariant::free_index, Invariant::best_fit})
    needs.push_back({name_of(on_top), "blocks"});
  for (const Need& need : operation_needs()) {
    if (std::ranges::count(needs, need.function, &Need::function) == 0) needs.push_back(need);
  }
  return needs;
}

std::vector<Op> Watched::trim() const {
  return std::vector<Op>(app.traits.abilities.trim ? 1 : 0, op::Maintain{});
}

std::vector<Op> Watched::releases(const op::Probe& spared) const {
  std::vector<Op> ops;
  ops.reserve(app.graphs.size());
  for (const auto& [id, graph] : app.graphs)
    ops.emplace_back(op::OnGraph{op::OnGraph::Action::release, id});
  for (int device = 0; device < std::ssize(app.devices); ++device) {
    ops.insert(ops.end(), app.devices[device].scopes.size(), op::LeavePool{device});
    for (const auto& [id, number] : app.devices[device].pools) {
      if (id != spared.pool || device != spared.device)
        ops.emplace_back(op::ReleasePool{id, device});
    }
  }
  return ops;
}

}  // namespace vmmref
