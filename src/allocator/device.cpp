#include "allocator/device.h"

namespace vmmref {
namespace {

using core::Progress;

constexpr int kMostWaits = 16;
constexpr auto kContextDestroyed = static_cast<Result>(709);

/// Whether this thread is inside an OOM callback.
thread_local bool in_callback = false;

/// Calls the function when the scope ends, by an exception too.
template <class Function>
struct Finally {
  Function function;
  ~Finally() { function(); }
};
template <class Function>
Finally(Function) -> Finally<Function>;

}  // namespace

DeviceAllocator::~DeviceAllocator() try {
  // If the wait fails, leaking is safer than unmapping under running work.
  if (heap.is_open && heap.context.call(Call::synchronize_device, &Driver::synchronize_device))
    heap.close();
} catch (const std::exception&) {
  return;
}

Status DeviceAllocator::invalid(const std::string& what) const {
  return {Status::Code::invalid_argument,
          what + " on device " + std::to_string(heap.context.device)};
}

Status DeviceAllocator::status(const Outcome& outcome) const {
  const Outcome cause = heap.context.loss.value_or(outcome);
  if (cause) return {};
  const std::string device = "device " + std::to_string(heap.context.device);
  const std::string what = std::string(name_of(cause.call)) + " gave " + name_of(cause.result);
  if (heap.context.loss) return {Status::Code::device_lost, device + " is lost: " + what};
  return {Status::Code::driver_error, what + " on " + device};
}

Outcome DeviceAllocator::wait_for(Lock& lock, Stream stream, bool lets_others_in) {
  Context& context = heap.context;
  const auto entry = awaited_.insert(stream);
  const Finally finally{[&] {
    if (!lock.owns_lock()) lock.lock();
    awaited_.erase(entry);
    changed_.notify_all();
  }};
  if (lets_others_in) lock.unlock();
  Result result = context.driver->synchronize_stream(context.device, stream);
  // The work of a stream that was destroyed still runs, and only the device can be asked about it.
  const bool is_gone = result == Result::invalid_handle || result == Result::invalid_context ||
                       result == kContextDestroyed;
  if (is_gone) result = context.driver->synchronize_device(context.device);
  if (lets_others_in) lock.lock();
  return context.check(is_gone ? Call::synchronize_device : Call::synchronize_stream, result);
}

Outcome DeviceAllocator::drain(Lock& lock, const std::function<bool()>& enough) {
  // A wait lets other threads in, and what they free needs another. The last one keeps the lock, as
  // they could otherwise hold this thread here for ever.
  for (int waits = 1; !heap.layout.lanes.busy.empty(); ++waits) {
    if (waits > 1 && enough && enough()) break;
    const std::vector<Progress> streams = heap.layout.lanes.unfinished();
    for (const Progress& each : streams) {
      if (heap.layout.lanes.has_passed(each.stream, each.finished)) continue;
      if (const Outcome outcome = wait_for(lock, each.stream, waits < kMostWaits); !outcome)
        return outcome;
    }
    heap.layout.settle(streams);
  }
  return {};
}

Status DeviceAllocator::retire(Lock& lock, Stream stream) {
  const Ticket last_before = heap.layout.lanes.last_ticket;
  if (Status failure = status(wait_for(lock, stream, true)); !failure.ok()) return failure;
  // The legacy stream lives on, and other threads may have queued work and freed during the wait.
  stream == Stream::legacy ? heap.layout.settle(std::array{Progress{stream, last_before}})
                           : heap.retire(stream);
  tell(FinishedCall::Kind::retire_stream, stream);
  // Another thread may have begun to wait for the stream just before.
  changed_.wait(lock, [&] { return stream == Stream::legacy || !awaited_.contains(stream); });
  return {};
}

/// Makes one move of each block's steps, in the order of the handles.
void DeviceAllocator::publish(std::vector<Move>& steps) {
  if (steps.empty()) return;
  const auto id = [](const Move& move) { return move.handle.id; };
  const auto same = [](const Move& a, const Move& b) { return a.handle == b.handle; };
  if (!std::ranges::is_sorted(steps, {}, id)) std::ranges::stable_sort(steps, {}, id);
  for (std::size_t i = steps.size() - 1; i != 0; --i) {
    if (same(steps[i], steps[i - 1])) steps[i - 1].to = steps[i].to;
  }
  steps.erase(std::unique(steps.begin(), steps.end(), same), steps.end());
  ++heap.context.stats.compactions;
  for (const Move& move : steps) heap.context.stats.moved_bytes += move.bytes;
  wake_waiters();
  if (callbacks_.on_moves) callbacks_.on_moves(steps);
}

Outcome DeviceAllocator::compact(std::size_t first, std::size_t last, std::vector<Move>& moves) {
  const Finally finally{[&] { publish(moves); }};
  return heap.compact(first, last, moves);
}

/// `on` is the heap, or a dry run's copy, in which nothing is pending.
DeviceAllocator::Attempt DeviceAllocator::climb(Lock& lock, Heap& on,
                                                const PlannedRequest& planned) {
  Id id = 0;
  const auto take = [&](bool compacted = false) { return on.take(planned, compacted, id); };
  on.reap();
  Outcome outcome = take();
  if (outcome.is_shortage() && &on == &heap) {
    outcome = drain(lock, [&] { return static_cast<bool>(take()); });
    if (outcome && id == 0) outcome = take();
  }
  if (outcome.is_shortage() && on.context.config.native_compact) {
    const std::size_t first = on.grows_as_paddle() ? on.pool_for(planned.request) : 0;
    const std::size_t last = on.grows_as_paddle() ? first + 1 : on.pool_count();
    std::vector<Move> moves;
    const Outcome compacted =
        &on == &heap ? compact(first, last, moves) : on.compact(first, last, moves);
    outcome = compacted || compacted.is_shortage() ? take(true) : compacted;
    if (outcome.is_shortage() && compacted.kind == Outcome::Kind::no_addresses) outcome = compacted;
  }
  const Attempt attempt{outcome, id, on.context.stats.reserved_bytes.current};
  // What cannot be given back now stays on the books until the next climb or trim.
  (void)on.tidy();
  return attempt;
}

/// If a new reservation might cure the outcome, trims each device that has no live block, this one
/// included, since that gives its addresses back.
bool DeviceAllocator::free_addresses(Lock& lock, const Outcome& outcome) {
  const auto is_empty = [](const Heap& each) {
    return each.layout.live_blocks == 0 && !each.context.loss;
  };
  if (outcome.kind != Outcome::Kind::no_addresses || !heap.is_cramped || !is_empty(heap))
    return false;
  lock.unlock();
  for (const auto& device : all_) {
    Lock own(device->mutex);
    if (is_empty(device->heap) && device->drain(own) && is_empty(device->heap))
      (void)device->heap.trim();
  }
  lock.lock();
  return true;
}

Status DeviceAllocator::allocate_slowly(Lock& lock, const PlannedRequest& planned, Id& id) {
  using std::chrono::milliseconds;
  Context& context = heap.context;
  const Request& request = planned.request;
  Clock& clock = context.driver->clock();
  // No free will help a request that is larger than the device or the limit.
  const milliseconds timeout(context.allows(request.bytes) ? context.config.retry_timeout_ms : 0);
  std::optional<Clock::Time> wait_start;
  Bytes allocated_at_callback = ~Bytes{0};
  OomReport::Tried tried{context.config.remap && !heap.is_system,
                         context.config.native_compact && !heap.is_system};

  bool is_starved = false;
  const Finally fed{[&] {
    if (is_starved) --all_[0]->starved;
  }};
  for (;; ++context.stats.retries) {
    Attempt attempt = climb(lock, heap, planned);
    if (attempt.outcome.kind == Outcome::Kind::no_addresses && !std::exchange(is_starved, true))
      ++all_[0]->starved;
    const std::uint64_t before_others = openings_;
    if (free_addresses(lock, attempt.outcome)) attempt = climb(lock, heap, planned);
    id = attempt.id;
    if (id != 0) return {};
    if (!attempt.outcome.is_shortage() || context.loss) return status(attempt.outcome);

    const Bytes allocated = context.stats.allocated_bytes.current;
    if (callbacks_.on_oom && !in_callback && allocated < allocated_at_callback) {
      allocated_at_callback = allocated;
      const OomReport report = make_report(request, attempt, tried);
      tried.callback = in_callback = true;
      const Finally finally{[] { in_callback = false; }};
      lock.unlock();
      callbacks_.on_oom(report);
      lock.lock();
      continue;
    }

    const Clock::Time now = clock.now();
    if (!wait_start) wait_start = now;
    if (now - *wait_start < timeout) {
      // The lock has been held since the last rung, so no free lies between it and this reading.
      // One on another device may have come since that was looked at.
      const std::uint64_t seen = is_starved ? before_others : openings_;
      ++waiters_;
      const Finally finally{[&] { --waiters_; }};
      clock.wait_until(changed_, lock, *wait_start + timeout, [&] { return openings_ != seen; });
      tried.waited_ms = std::chrono::duration_cast<milliseconds>(clock.now() - *wait_start).count();
      continue;
    }

    const OomReport report = make_report(request, attempt, tried);
    if (context.loss) return status({});
    tell(FinishedCall::Kind::out_of_memory, request.stream, 0, 0, request.bytes);
    const bool addresses = report.cause == OomReport::Cause::address_space;
    return {addresses ? Status::Code::out_of_addresses : Status::Code::out_of_memory,
            to_text(report), report};
  }
}

OomReport DeviceAllocator::make_report(const Request& request, const Attempt& attempt,
                                       OomReport::Tried tried) {
  OomReport report = heap.report(request);
  report.tried = tried;
  if (Bytes left = 0; heap.context.call(Call::free_bytes, &Driver::free_bytes, left))
    report.device_free_bytes = left;
  // If the pages were there and mapping them failed, their layout is not to blame.
  const Outcome& outcome = attempt.outcome;
  const bool lacked_pages =
      !heap.is_system && outcome.call != Call::map && outcome.call != Call::set_access;
  if (outcome.kind == Outcome::Kind::no_addresses) {
    report.cause = OomReport::Cause::address_space;
  } else if (lacked_pages &&
             report.allocated_bytes + heap.size_for(request) <= attempt.obtained_bytes) {
    report.cause = OomReport::Cause::fragmentation;
  } else if (outcome.kind == Outcome::Kind::over_limit) {
    report.cause = OomReport::Cause::limit;
  }
  return report;
}

Expected<bool> DeviceAllocator::fits(Lock& lock, std::span<const PlannedRequest> batch) {
  // The peak forgets the dry run, except for what the driver would not take back in the end.
  Gauge& reserved = heap.context.stats.reserved_bytes;
  Bytes peak_before = 0;
  Bytes peak_left = ~Bytes{0};
  const auto rehearse = [&] {
    Outcome outcome = drain(lock);
    if (!outcome || batch.empty()) return outcome;
    (void)heap.tidy();
    if (reserved.peak != peak_left) peak_before = reserved.peak;
    const Finally finally{[&] {
      (void)heap.tidy();
      peak_left = reserved.peak = std::max(peak_before, reserved.current);
    }};
    outcome = heap.reserve();
    Heap copy = heap;
    copy.context.obtain = [&](Bytes bytes) { return heap.obtain(bytes); };
    for (const PlannedRequest& planned : batch) {
      if (outcome) outcome = climb(lock, copy, planned).outcome;
    }
    return outcome;
  };
  Outcome outcome = rehearse();
  if (free_addresses(lock, outcome)) outcome = rehearse();
  if (outcome.kind == Outcome::Kind::driver_error || heap.context.loss) return status(outcome);
  return static_cast<bool>(outcome);
}

}  // namespace vmmref
