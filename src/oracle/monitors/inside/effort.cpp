// `terminates`, from inside: the hot path calls no driver, and a roomy device is never waited for.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

bool check_effort(const Scene& scene) {
  if (scene.before == nullptr) return false;
  const Snapshot& before = *scene.before;
  const Step& step = scene.step;
  if (before.system_path || before.pools.empty() || step.resumed) return false;
  require(step.kind != Step::Kind::free || step.calls.empty(), Invariant::terminates,
          "a free made {} driver calls", step.calls.size());
  if (!step.placed()) return false;

  const model::Pool& pool = before.pools[scene.request_pool()];
  const auto choice = scene.choose(before.pools);
  require(step.calls.empty() || choice.end() > pool.end ||
              !model::is_in(before.backed, choice.offset, choice.end()),
          Invariant::terminates, "a request that the cache could serve made {} driver calls",
          step.calls.size());
  // Paddle's growth backs its padding, and also what a trim has taken from the free tail.
  const Bytes tail = choice.end() > pool.end ? choice.offset : pool.end;
  const Bytes bare = pool.end - tail - model::bytes_in(before.backed, tail, pool.end);
  const Bytes padding = scene.grows_as_paddle() ? scene.config.growth_padding_bytes + bare : 0;
  const std::uint64_t most_pages = (scene.request_size() + padding) / before.page_bytes + 2;
  const bool roomy =
      before.pages.size() + before.spares.size() + most_pages <= scene.obtainable_pages() &&
      pool.end + scene.request_size() <= pool.limit;
  require(step.count(Call::synchronize_stream) + step.count(Call::synchronize_device) == 0 ||
              !roomy || step.faulted,
          Invariant::terminates, "a request waited for the device, which had room for it");
  return true;
}

}  // namespace vmmref
