// `oom-report`, from inside: each figure is the state's, and the cause follows from them.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {
namespace {

using Cause = OomReport::Cause;

void check_cause(const OomReport& report, const Scene& scene) {
  const Step& step = scene.step;
  const Snapshot& state = scene.state;
  const bool addresses = report.cause == Cause::address_space;
  require(step.interrupted || addresses == (step.status.code() == Status::Code::out_of_addresses),
          Invariant::oom_report, "the status and the report disagree on what ran out");
  require(report.cause != Cause::limit || scene.limit_bytes(), Invariant::oom_report,
          "a limit is blamed, and there is none");
  if (addresses) return;

  const Bytes needed = state.stats.allocated_bytes.current + scene.request_size();
  const bool enough = !state.system_path && needed <= scene.obtainable_pages() * state.page_bytes;
  // Under a fault the allocator could get less than the mock shows. Beside another process, which
  // takes whatever is given back, it may have had more than it can have now.
  const Bytes peak = state.stats.reserved_bytes.peak;
  const bool had_more = !state.system_path && peak > scene.obtainable_pages() * state.page_bytes;
  if (step.faulted || (had_more && report.cause == Cause::fragmentation && needed <= peak)) return;
  require(enough == (report.cause == Cause::fragmentation), Invariant::oom_report,
          "the cause is given as {}, with {} bytes needed", name_of(report.cause), needed);
  if (report.cause == Cause::fragmentation) return;
  if (had_more && report.cause == Cause::limit && peak + state.page_bytes > scene.limit_bytes())
    return;
  Bytes more = scene.system_size();
  if (!state.system_path) {
    // A request that cannot fit beside the live blocks is refused as a whole; any other, at the
    // first page too many.
    const Bytes wanted =
        needed > scene.ceiling() ? needed : (scene.obtainable_pages() + 1) * state.page_bytes;
    more = wanted - report.reserved_bytes;
  }
  const bool limited = scene.passes_limit(more) && scene.ceiling() < scene.total_bytes();
  require(limited == (report.cause == Cause::limit), Invariant::oom_report,
          "the cause is given as {}, with {} more bytes wanted", name_of(report.cause), more);
}

}  // namespace

bool check_report(const Scene& scene) {
  if (scene.step.status.report() == nullptr) return false;
  const OomReport& report = *scene.step.status.report();
  const Snapshot& state = scene.state;
  OomReport truth;
  for (std::size_t i = 0; i < state.pools.size(); ++i) {
    for (const Block& block : state.pools[i].blocks) {
      if (block.is_live()) truth.allocated_bytes += block.size;
      if (block.is_live() && (block.handle == 0 || block.pins != 0))
        truth.pinned_bytes += block.size;
      if (!block.is_live() && block.state != Block::State::clean) truth.pending_bytes += block.size;
      if (i != scene.request_pool() || !block.is_free()) continue;
      truth.total_free_bytes += block.size;
      truth.max_free_bytes = std::max(truth.max_free_bytes, block.size);
      truth.backed_free_bytes += model::bytes_in(state.backed, block.offset, block.end());
    }
  }
  const auto same = [](std::string_view name, std::uint64_t given, std::uint64_t real) {
    require(given == real, Invariant::oom_report, "the report gives {} as {}, and it is {}", name,
            given, real);
  };
  same("max_free", report.max_free_bytes, truth.max_free_bytes);
  same("total_free", report.total_free_bytes, truth.total_free_bytes);
  same("backed free bytes", report.backed_free_bytes, truth.backed_free_bytes);
  same("allocated", report.allocated_bytes, truth.allocated_bytes);
  same("pinned", report.pinned_bytes, truth.pinned_bytes);
  same("pending", report.pending_bytes, truth.pending_bytes);
  same("reserved", report.reserved_bytes, scene.mock.ledger(scene.step.device()).held_bytes);
  same("the request", report.request_bytes, scene.step.request.bytes);
  same("the device", report.device, scene.step.device());
  same("the device's size", report.device_total_bytes, scene.total_bytes());
  same("the limit", report.limit_bytes.value_or(~Bytes{0}),
       scene.limit_bytes().value_or(~Bytes{0}));
  same("the page size", report.page_bytes, state.page_bytes);
  same("'remap tried'", report.tried.remap, scene.config.remap && !state.system_path);
  same("'compaction tried'", report.tried.compaction,
       scene.config.native_compact && !state.system_path);
  if (!scene.step.interrupted)
    same("the time waited", report.tried.waited_ms,
         scene.step.request.bytes > scene.ceiling() ? 0 : scene.config.retry_timeout_ms);
  if (report.device_free_bytes || !scene.step.faulted) {
    // A real GPU's figure changes from one moment to the next.
    Bytes device_free_bytes = report.device_free_bytes.value_or(0);
    const OwnCalls own(scene.mock);
    if (!scene.app->is_mirrored()) (void)scene.mock.free_bytes(report.device, device_free_bytes);
    same("the device's free memory", report.device_free_bytes.value_or(~Bytes{0}),
         device_free_bytes);
  }
  check_cause(report, scene);
  return true;
}

}  // namespace vmmref
