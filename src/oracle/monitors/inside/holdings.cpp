// `no-leak`, from inside: what a step must have given back.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {
namespace {

void check_trimmed(const Scene& scene) {
  const Snapshot& state = scene.state;
  const auto needed = state.system_path || state.pools.empty()
                          ? 0
                          : model::pages_touched(state.pools, state.page_bytes, 0, 0);
  require(state.pages.size() == needed && state.events == 0, Invariant::no_leak,
          "a trim kept {} events, and {} pages where live blocks touch {}", state.events,
          state.pages.size(), needed);
  require(state.system_path || state.pools.empty() || needed != 0, Invariant::no_leak,
          "a trim kept the addresses of empty pools");
}

}  // namespace

bool check_holdings(const Scene& scene) {
  const Step& step = scene.step;
  const Snapshot& state = scene.state;
  if (scene.before == nullptr || step.faulted || state.lost) return false;
  const Snapshot& before = *scene.before;
  const bool tidies = step.kind == Step::Kind::trim || step.kind == Step::Kind::compact ||
                      (!step.calls.empty() && step.kind != Step::Kind::retire &&
                       step.kind != Step::Kind::dry_run) ||
                      (before.spares.empty() && before.stale.empty() && !state.system_path);
  const bool has_unreturned =
      state.system_path && !std::ranges::all_of(state.pools[0].blocks, &Block::is_live);
  require(!tidies || (state.spares.empty() && state.stale.empty() && !has_unreturned),
          Invariant::no_leak, "memory that could have been given back was kept");
  if (step.kind == Step::Kind::trim) check_trimmed(scene);
  return true;
}

}  // namespace vmmref
