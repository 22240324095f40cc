// The monitors of a subject that shows its insides. Each is a function of the state after a step,
// says whether it had anything to judge, and takes `tiling` for granted.
#pragma once

#include "oracle/monitors/inside/model.h"
#include "oracle/monitors/monitor.h"

namespace vmmref {

/// The subject just after a step, and what follows from its settings and the driver's state.
struct Scene {
  const Step& step;
  const Snapshot& state;
  const Config& config;
  MockDriver& mock;
  /// The state in which the step began; null if that was not looked at, or the device is not open.
  const Snapshot* before = nullptr;
  const Interpreter* app = nullptr;

  model::Rules rules() const { return {config, state.page_bytes}; }
  std::size_t pool_count() const { return config.small_pool_threshold_bytes == 0 ? 1 : 2; }
  std::size_t request_pool() const { return model::pool_for(config, step.request.bytes); }
  Bytes request_size() const { return model::rounded(step.request.bytes, config.alignment_bytes); }
  Bytes total_bytes() const { return mock.config().capacity_bytes + mock.config().unusable_bytes; }
  Bytes ceiling() const { return std::min(limit_bytes().value_or(~Bytes{0}), total_bytes()); }
  /// What the system path asks the driver for.
  Bytes system_size() const {
    return request_size() + std::max<Bytes>(config.alignment_bytes, 256) - 256;
  }
  bool grows_as_paddle() const { return config.paddle_rules && !config.remap; }
  model::Choice choose(const std::vector<model::Pool>& pools, bool whole = false) const {
    return model::choose(pools[request_pool()], rules(), step.request.bytes, step.request.stream,
                         whole);
  }
  /// The addresses that each pool should have.
  Bytes wanted_room() const {
    const Bytes setting = config.address_reservation_bytes;
    return model::rounded(setting == 0 ? std::max(TiB, total_bytes() * 16) : setting,
                          state.page_bytes);
  }

  std::optional<Bytes> limit_bytes() const {
    const double fraction = config.per_process_memory_fraction;
    const auto share = static_cast<Bytes>(static_cast<double>(total_bytes()) * fraction);
    if (config.limit_bytes == 0) return fraction == 1 ? std::nullopt : std::optional(share);
    return fraction == 1 ? config.limit_bytes : std::min(config.limit_bytes, share);
  }
  bool passes_limit(Bytes more) const {
    return state.stats.reserved_bytes.current + more > limit_bytes().value_or(~Bytes{0});
  }

  /// The pages that the allocator holds or could create.
  std::uint64_t obtainable_pages() const {
    const Bytes bytes = mock.ledger(step.device()).held_bytes + mock.creatable_bytes(step.device());
    return std::min(bytes, limit_bytes().value_or(bytes)) / state.page_bytes;
  }

  /// Whether compaction may have had no room to map blocks at the arena's tail.
  bool is_short_of_addresses(const model::Pool& pool) const {
    return pool.limit - pool.end <
           model::pages_touched({pool}, state.page_bytes, 0, 0) * state.page_bytes;
  }
};

InsideCheck check_tiling, check_coalesced, check_free_index, check_backing, check_owners,
    check_report, check_promise, check_best_fit, check_effort, check_figures, check_holdings,
    check_books;
/// Part of `best-fit`: no block could have slid further. Not for a step that met a fault.
void check_compacted(const std::vector<model::Pool>& pools, const Scene& scene);

/// Takes the snapshots, within an Allowance. One is always taken after a failure, a fault or a
/// compaction.
class Inspector {
 public:
  Inspector(Interpreter& app, bool thorough) : app_(app), allowance_(thorough) {}

  void before(const Step& step);
  /// Null if none is due. Valid until the next step.
  const Scene* after(const Step& step);

 private:
  struct Device {
    Snapshot latest, earlier;
    /// Whether `latest` shows the state in which the present or next step begins.
    bool is_current = false;
  };

  Interpreter& app_;
  Allowance allowance_;
  std::vector<Device> devices_ = std::vector<Device>(app_.devices.size());
  std::optional<Scene> scene_;
};

}  // namespace vmmref
