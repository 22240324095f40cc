// Whether a request of the reference had to fail, and whether its report is true.
#include <algorithm>

#include "oracle/step_checks.h"
#include "oracle/violation.h"

namespace vmmref {
namespace {

using Cause = OomReport::Cause;

Bytes overlap(const Snapshot::Run& run, Bytes begin, Bytes end) {
  return std::min(run.end, end) - std::min(std::max(run.begin, begin), std::min(run.end, end));
}

Bytes backed_bytes(const Snapshot& state, Bytes begin, Bytes end) {
  Bytes bytes = 0;
  for (const Snapshot::Run& run : state.backed) bytes += overlap(run, begin, end);
  return bytes;
}

/// What the system path asks the driver for.
Bytes system_size(const Scene& scene) {
  return scene.request_size() + std::max<Bytes>(scene.config.alignment_bytes, 256) - 256;
}

Bytes ceiling(const Scene& scene) {
  return std::min(scene.limit_bytes().value_or(~Bytes{0}), scene.total_bytes);
}

bool passes_limit(const Scene& scene, Bytes more) {
  return scene.state.stats.reserved_bytes.current + more > scene.limit_bytes().value_or(~Bytes{0});
}

/// The first form of the promise: the pages that the pools would need if they had no gaps, or
/// nothing if a block is pinned.
std::optional<std::uint64_t> pages_when_packed(const Scene& scene) {
  std::uint64_t pages = 0;
  for (std::size_t i = 0; i < scene.state.pools.size(); ++i) {
    Bytes bytes = i == scene.request_pool() ? scene.request_size() : 0;
    for (const Block& block : scene.state.pools[i].blocks) {
      if (block.is_live() && !block.can_move()) return std::nullopt;
      if (block.is_live()) bytes += block.size;
    }
    pages += model::rounded(bytes, scene.state.page_bytes) / scene.state.page_bytes;
  }
  return pages;
}

void check_addresses_ran_out(const Scene& scene, const model::Choice& choice) {
  const auto& pools = scene.state.pools;
  const bool stuck = std::any_of(pools.begin(), pools.end(), [&](const model::Pool& pool) {
    return scene.is_short_of_addresses(pool) && !model::stragglers(pool).empty();
  });
  require(
      choice.end() > pools[scene.request_pool()].limit || (stuck && scene.config.native_compact),
      Invariant::honest_oom, "addresses are said to have run out, but the request fits at {}",
      choice.offset);
}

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
  if (step.faulted() || (had_more && report.cause == Cause::fragmentation && needed <= peak))
    return;
  require(enough == (report.cause == Cause::fragmentation), Invariant::oom_report,
          "the cause is given as {}, with {} bytes needed", name_of(report.cause), needed);
  if (report.cause == Cause::fragmentation) return;
  if (had_more && report.cause == Cause::limit && peak + state.page_bytes > scene.limit_bytes())
    return;
  Bytes more = system_size(scene);
  if (!state.system_path) {
    // A request that cannot fit beside the live blocks is refused as a whole; any other, at the
    // first page too many.
    const Bytes wanted =
        needed > ceiling(scene) ? needed : (scene.obtainable_pages() + 1) * state.page_bytes;
    more = wanted - report.reserved_bytes;
  }
  const bool limited = passes_limit(scene, more) && ceiling(scene) < scene.total_bytes;
  require(limited == (report.cause == Cause::limit), Invariant::oom_report,
          "the cause is given as {}, with {} more bytes wanted", name_of(report.cause), more);
}

}  // namespace

void check_promise(const Scene& scene) {
  const Snapshot& state = scene.state;
  const Request& request = scene.step.request;
  for (const model::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) {
      require(block.is_live() || block.state == Block::State::clean, Invariant::honest_oom,
              "the request failed without waiting for the free at {}", block.offset);
    }
  }
  if (state.system_path) {
    const Bytes size = system_size(scene);
    require(passes_limit(scene, size) || !scene.mock.can_allocate(request.device, size),
            Invariant::honest_oom, "the driver would have given {} bytes", size);
    return;
  }

  const Bytes page = state.page_bytes;
  const std::uint64_t obtainable = scene.obtainable_pages();
  const bool addresses = scene.step.status.code() == Status::Code::out_of_addresses;
  if (state.pools.empty()) {
    require(addresses ? !scene.mock.can_reserve(page * scene.pool_count())
                      : scene.request_size() > obtainable * page,
            Invariant::honest_oom, "the request failed on an empty device that has room for it");
    return;
  }
  if (scene.config.native_compact) check_compacted(state.pools, scene);
  const model::Pool& pool = state.pools[scene.request_pool()];
  const auto choice = model::choose(pool, scene.rules(), request.bytes, request.stream);
  if (addresses) return check_addresses_ran_out(scene, choice);
  if (state.stats.allocated_bytes.current + scene.request_size() > obtainable * page) return;

  const Bytes begin = choice.offset / page * page;
  const Bytes end = model::rounded(choice.end(), page);
  const std::uint64_t needed =
      scene.config.remap
          ? model::pages_touched(state.pools, page, begin, end)
          : state.pages.size() + (end - begin - backed_bytes(state, begin, end)) / page;
  require(needed > obtainable, Invariant::honest_oom,
          "the request failed, though at {} it would need {} pages in all, and {} can be had",
          choice.offset, needed, obtainable);
  if (!scene.config.remap || !scene.config.native_compact) return;
  const auto packed = pages_when_packed(scene);
  require(!packed || *packed > obtainable, Invariant::honest_oom,
          "the request failed, though all blocks are movable and would fit in {} of {} pages",
          packed.value_or(0), obtainable);
}

void check_report(const OomReport& report, const Scene& scene, Bytes device_free_bytes) {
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
      truth.backed_free_bytes += backed_bytes(state, block.offset, block.end());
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
  same("the device's size", report.device_total_bytes, scene.total_bytes);
  same("the limit", report.limit_bytes.value_or(~Bytes{0}),
       scene.limit_bytes().value_or(~Bytes{0}));
  same("the page size", report.page_bytes, state.page_bytes);
  same("'remap tried'", report.tried.remap, scene.config.remap && !state.system_path);
  same("'compaction tried'", report.tried.compaction,
       scene.config.native_compact && !state.system_path);
  if (!scene.step.interrupted)
    same("the time waited", report.tried.waited_ms,
         scene.step.request.bytes > ceiling(scene) ? 0 : scene.config.retry_timeout_ms);
  if (report.device_free_bytes || !scene.step.faulted()) {
    same("the device's free memory", report.device_free_bytes.value_or(~Bytes{0}),
         device_free_bytes);
  }
  check_cause(report, scene);
}

}  // namespace vmmref
