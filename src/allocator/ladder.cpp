// What is tried before a request fails, and the other calls that may wait.
#include <algorithm>
#include <utility>

#include "allocator/device_allocator.h"
#include "allocator/free_space.h"
#include "allocator/pages.h"

namespace vmmref {
namespace {

constexpr int kMostWaits = 16;

/// Whether this thread is inside an OOM callback.
thread_local bool in_callback = false;

void call_back(const Callbacks& callbacks, const OomReport& report) {
  struct Mark {
    Mark() { in_callback = true; }
    ~Mark() { in_callback = false; }
  } const mark;
  callbacks.on_oom(report);
}

}  // namespace

Outcome DeviceAllocator::wait_for(const std::vector<Snapshot::Progress>& streams, Lock* unlock) {
  for (const Snapshot::Progress& each : streams) awaited_.insert(each.stream);
  if (unlock != nullptr) unlock->unlock();
  Result result = Result::success;
  for (auto it = streams.begin(); it != streams.end() && result == Result::success; ++it) {
    result = context_.driver->synchronize_stream(context_.device, it->stream);
  }
  if (unlock != nullptr) unlock->lock();
  for (const Snapshot::Progress& each : streams) awaited_.erase(awaited_.find(each.stream));
  changed_.notify_all();
  return context_.check(Call::synchronize_stream, result);
}

Outcome DeviceAllocator::drain(Lock& lock, Heap& heap, const std::function<bool()>& enough) {
  // A wait lets other threads in, and what they free needs another. The last one keeps the lock, as
  // they could otherwise hold this thread here for ever.
  for (int waits = 1;; ++waits) {
    const std::vector<Snapshot::Progress> streams = heap.unfinished();
    if (streams.empty()) return {};
    const Outcome outcome = wait_for(streams, waits < kMostWaits ? &lock : nullptr);
    if (!outcome) return outcome;
    heap.finish(streams);
    if (enough && !heap.unfinished().empty() && enough()) return {};
  }
}

DeviceAllocator::Attempt DeviceAllocator::climb(Lock& lock, Heap& heap, const Request& request) {
  Attempt attempt;
  Outcome& outcome = attempt.outcome;
  heap.reap();
  outcome = heap.take(request, attempt.placed);
  if (outcome.is_shortage()) {
    outcome =
        drain(lock, heap, [&] { return static_cast<bool>(heap.take(request, attempt.placed)); });
    if (outcome && attempt.placed.block == nullptr) outcome = heap.take(request, attempt.placed);
  }
  if (outcome.is_shortage() && context_.config.native_compact) {
    const Outcome compacted = heap.compact(attempt.moves);
    outcome = compacted;
    if (compacted || compacted.is_shortage()) outcome = heap.take(request, attempt.placed);
    if (outcome.is_shortage() && compacted.kind == Outcome::Kind::no_addresses) outcome = compacted;
  }
  attempt.obtained_bytes = context_.stats.reserved_bytes.current;
  // What cannot be given back now stays on the books until the next climb or trim.
  (void)heap.tidy();
  return attempt;
}

Status DeviceAllocator::allocate_slowly(Lock& lock, const Request& request, Placed& placed) {
  using std::chrono::milliseconds;
  Clock& clock = context_.driver->clock();
  // No free will help a request that is larger than the device or the limit.
  const bool can_ever_fit = static_cast<bool>(context_.allows(request.bytes));
  const milliseconds timeout(can_ever_fit ? context_.config.retry_timeout_ms : 0);
  std::optional<Clock::Time> wait_start;
  Bytes allocated_at_callback = ~Bytes{0};
  OomReport::Tried tried;

  for (;; ++context_.stats.retries) {
    const Attempt attempt = climb(lock, *heap_, request);
    publish(attempt.moves);
    placed = attempt.placed;
    if (attempt.outcome) return {};
    if (!attempt.outcome.is_shortage() || context_.loss) return failure(attempt.outcome);

    const Bytes allocated = context_.stats.allocated_bytes.current;
    if (callbacks_.on_oom && !in_callback && allocated < allocated_at_callback) {
      allocated_at_callback = allocated;
      const OomReport report = make_report(request, attempt, tried);
      tried.callback = true;
      lock.unlock();
      call_back(callbacks_, report);
      lock.lock();
      continue;
    }

    const Clock::Time now = clock.now();
    if (!wait_start) wait_start = now;
    if (now - *wait_start < timeout) {
      // The lock has been held since the last rung, so no free lies between it and this reading.
      const std::uint64_t seen = openings_;
      clock.wait_until(changed_, lock, *wait_start + timeout, [&] { return openings_ != seen; });
      tried.waited_ms = std::chrono::duration_cast<milliseconds>(clock.now() - *wait_start).count();
      continue;
    }

    const OomReport report = make_report(request, attempt, tried);
    if (context_.loss) return failure({});
    tell(Did::out_of_memory, request.stream, {}, request.bytes);
    const bool addresses = report.cause == OomReport::Cause::address_space;
    return {addresses ? Status::Code::out_of_addresses : Status::Code::out_of_memory,
            to_text(report), report};
  }
}

OomReport DeviceAllocator::make_report(const Request& request, const Attempt& attempt,
                                       OomReport::Tried tried) {
  const Config& config = context_.config;
  Snapshot snapshot;
  describe(snapshot);
  OomReport report =
      measure_free_space(snapshot, request.bytes < config.small_pool_threshold_bytes);
  report.device = context_.device;
  report.request_bytes = request.bytes;
  report.device_total_bytes = context_.info.total_bytes;
  report.limit_bytes = context_.limit_bytes;
  Bytes left = 0;
  if (context_.check(Call::free_bytes, context_.driver->free_bytes(context_.device, left))) {
    report.device_free_bytes = left;
  }
  report.tried = tried;
  report.tried.remap = config.remap && !snapshot.system_path;
  report.tried.compaction = config.native_compact && !snapshot.system_path;

  // If the pages were there and mapping them failed, their layout is not to blame.
  const Outcome& outcome = attempt.outcome;
  const bool lacked_pages = outcome.call != Call::map && outcome.call != Call::set_access;
  const Bytes needed = report.allocated_bytes + round_up(request.bytes, config.alignment_bytes);
  if (outcome.kind == Outcome::Kind::no_addresses) {
    report.cause = OomReport::Cause::address_space;
  } else if (!snapshot.system_path && lacked_pages && needed <= attempt.obtained_bytes) {
    report.cause = OomReport::Cause::fragmentation;
  } else if (outcome.kind == Outcome::Kind::over_limit) {
    report.cause = OomReport::Cause::limit;
  }
  return report;
}

Expected<std::vector<Move>> DeviceAllocator::compact() {
  Lock lock(mutex_);
  if (Status status = prepare(); !status.ok()) return status;
  std::vector<Move> moves;
  Outcome outcome = drain(lock, *heap_);
  if (outcome) outcome = heap_->compact(moves);
  (void)heap_->tidy();
  publish(moves);
  tell(Did::compact);
  if (!outcome && outcome.kind != Outcome::Kind::no_addresses) return failure(outcome);
  return moves;
}

Status DeviceAllocator::trim() {
  Lock lock(mutex_);
  if (context_.loss) return failure({});
  if (!heap_) return {};
  Outcome outcome = drain(lock, *heap_);
  if (outcome) outcome = heap_->trim();
  tell(Did::trim);
  wake_waiters();
  return outcome ? Status{} : failure(outcome);
}

Status DeviceAllocator::retire_stream(Stream stream) {
  if (Status status = check_stream(stream); !status.ok()) return status;
  Lock lock(mutex_);
  if (context_.loss) return failure({});
  if (!heap_) return {};
  if (const Outcome outcome = wait_for({{stream}}, &lock); !outcome) return failure(outcome);
  heap_->retire(stream);
  tell(Did::retire_stream, stream);
  // Another thread may have listed the stream just before, and still be waiting for it.
  changed_.wait(lock, [&] { return !awaited_.contains(stream); });
  return {};
}

Expected<bool> DeviceAllocator::fits(std::vector<PlannedRequest> batch) {
  for (const PlannedRequest& planned : batch) {
    if (Status status = check_stream(planned.request.stream); !status.ok()) return status;
  }
  Lock lock(mutex_);
  if (Status status = prepare(); !status.ok()) return status;
  if (const Outcome outcome = drain(lock, *heap_); !outcome) return failure(outcome);
  std::erase_if(batch, [](const PlannedRequest& planned) { return planned.request.bytes == 0; });
  if (batch.empty()) return true;

  const Stats before = context_.stats;
  const Outcome outcome = heap_->rehearse([&](Heap& heap) {
    std::uint64_t handle = last_handle_;
    for (const PlannedRequest& planned : batch) {
      const Attempt attempt = climb(lock, heap, planned.request);
      if (!attempt.outcome) return attempt.outcome;
      if (planned.movable) attempt.placed.block->handle = ++handle;
    }
    return Outcome{};
  });
  // The counters forget the dry run, except for what the driver would not take back.
  const Bytes reserved = std::exchange(context_.stats, before).reserved_bytes.current;
  context_.stats.reserved_bytes = {reserved, std::max(reserved, before.reserved_bytes.peak)};
  if (outcome.kind == Outcome::Kind::driver_error || context_.loss) return failure(outcome);
  return static_cast<bool>(outcome);
}

}  // namespace vmmref
