// What a step of the reference may cost, and what it may keep.
#include <algorithm>

#include "oracle/step_checks.h"
#include "oracle/violation.h"

namespace vmmref {
namespace {

using Kind = Step::Kind;

bool is_backed(const Snapshot& state, Bytes begin, Bytes end) {
  return std::any_of(state.backed.begin(), state.backed.end(), [&](const Snapshot::Run& run) {
    return run.begin <= begin && end <= run.end;
  });
}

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

/// Pages leave their place only by a trim or a counted remap.
void check_pages_kept(const Snapshot& before, const Scene& scene) {
  const Snapshot& after = scene.state;
  const auto lower = [](const auto& a, const auto& b) {
    return std::pair(a.offset, a.memory) < std::pair(b.offset, b.memory);
  };
  const bool kept = std::includes(after.pages.begin(), after.pages.end(), before.pages.begin(),
                                  before.pages.end(), lower);
  const bool counted = after.stats.remaps > before.stats.remaps &&
                       after.stats.remapped_bytes > before.stats.remapped_bytes;
  require(kept != counted || scene.step.faulted(), Invariant::stats,
          "the count of remaps does not match what happened to the pages");
  const bool may_remap =
      scene.config.remap || scene.config.native_compact || scene.step.kind == Kind::compact;
  require(kept || may_remap, Invariant::backing, "pages were remapped with remapping off");
}

}  // namespace

void check_effort(const Snapshot& before, const Scene& scene) {
  const Step& step = scene.step;
  if (before.system_path || before.pools.empty() || step.resumed) return;
  require(step.kind != Kind::free || step.calls.all == 0, Invariant::terminates,
          "a free made {} driver calls", step.calls.all);
  if (!step.placed()) return;

  const model::Pool& pool = before.pools[scene.request_pool()];
  const auto choice = model::choose(pool, scene.rules(), step.request.bytes, step.request.stream);
  require(step.calls.all == 0 || choice.end() > pool.end ||
              !is_backed(before, choice.offset, choice.end()),
          Invariant::terminates, "a request that the cache could serve made {} driver calls",
          step.calls.all);
  const std::uint64_t most_pages = scene.request_size() / before.page_bytes + 2;
  const bool roomy =
      before.pages.size() + before.spares.size() + most_pages <= scene.obtainable_pages() &&
      pool.end + scene.request_size() <= pool.limit;
  require(step.calls.waits == 0 || !roomy || step.faulted(), Invariant::terminates,
          "a request waited for the device, which had room for it");
}

void check_holdings(const Snapshot& before, const Scene& scene) {
  const Step& step = scene.step;
  const Snapshot& state = scene.state;
  const Bytes peak = state.stats.reserved_bytes.peak;
  require(peak <= scene.limit_bytes().value_or(scene.total_bytes), Invariant::stats,
          "{} bytes were reserved, which is over the limit", peak);
  if (!state.system_path && step.kind != Kind::trim) check_pages_kept(before, scene);
  if (step.faulted() || state.lost) return;

  const bool tidies =
      step.kind == Kind::trim || step.kind == Kind::compact ||
      (step.calls.all != 0 && step.kind != Kind::retire && step.kind != Kind::dry_run) ||
      (before.spares.empty() && before.stale.empty() && !state.system_path);
  const bool has_unreturned =
      state.system_path && std::any_of(state.pools[0].blocks.begin(), state.pools[0].blocks.end(),
                                       [](const Block& block) { return !block.is_live(); });
  require(!tidies || (state.spares.empty() && state.stale.empty() && !has_unreturned),
          Invariant::no_leak, "memory that could have been given back was kept");
  if (step.kind == Kind::trim) check_trimmed(scene);
}

}  // namespace vmmref
