"""Faults that production allocators have shipped, each restated as a change to ours."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    """Replaces `old`, which must occur exactly once in the file, with `new`; @ there is `old`."""

    name: str
    file: str
    old: str
    new: str
    # A program in tests/programs/ that must fail too.
    program: str = ""


FAULTS = (
    Fault(
        "compaction-leaves-the-free-index-stale",
        "layout.cpp",
        "    unlist(hole);\n",
        "@ list(blocks.make(node.pool, blocks[hole].span()));",
        program="oom-after-compaction.vmm",
    ),
    Fault(
        "report-gives-free-space-from-before-compaction",
        "device.cpp",
        "    Attempt attempt = climb(lock, heap, planned);",
        "(void)drain(lock); const Bytes early = heap.report(request).max_free_bytes; const"
        " auto compactions = context.stats.compactions; @ const auto make_report ="
        " [&](auto&&... arguments) { OomReport made = this->make_report(arguments...); if"
        " (compactions != context.stats.compactions) made.max_free_bytes = early; return made;"
        " };",
        program="oom-after-compaction.vmm",
    ),
    Fault(
        "oom-is-lost-after-compaction",
        "device.cpp",
        "? take(true) : compacted;",
        "? ((void)take(true), compacted) : compacted;",
    ),
    Fault(
        "compaction-reads-the-first-block-of-an-empty-pool",
        "compaction.cpp",
        "  if (is_system || layout.movable_bytes == 0",
        "if (!is_system && layout.end(0) == 0 && layout.blocks.nodes.at(~Id{0}).size == 0)"
        " return {}; @",
    ),
    Fault(
        "failed-copy-moves-blocks-but-not-handles",
        "compaction.cpp",
        "if (outcome) book_batch();",
        "@ if (!outcome) layout_.relocate(batch_[0].id, batch_[0].to, batch_[0].after);",
    ),
    Fault(
        "one-copy-for-each-gap-length",
        "compaction.cpp",
        "const Outcome outcome =\n        heap_.context.call("
        "Call::copy, &Driver::move_while, copies, [this] { book_batch(); });",
        "Outcome outcome; for (const Copy& c : copies) { const Bytes gap = c.from - c.to; for"
        " (Bytes at = 0; at < c.bytes && outcome; at += gap) { const std::array"
        " piece{Copy{c.from + at, c.to + at, std::min(gap, c.bytes - at)}}; outcome ="
        " heap_.context.call(Call::copy, &Driver::move, piece); } }",
    ),
    Fault(
        "a-pool-cannot-take-the-others-idle-pages",
        "heap.cpp",
        "for (Layout::Pool& pool : layout.pools) {",
        "@ if (keep.count() != 0 && &pool != &layout.pools[keep.begin / backing.room]) continue;",
    ),
    Fault(
        "a-free-before-the-wait-is-missed",
        "device.cpp",
        "      lock.lock();\n      continue;",
        "lock.lock(); if (timeout.count() == 0) continue;",
    ),
    Fault(
        "the-peak-is-kept-for-each-caller",
        "heap.cpp",
        "context.stats.allocated_bytes.add(layout.blocks[id].size);",
        "Gauge& gauge = context.stats.allocated_bytes; const Bytes peak = gauge.peak; @ const"
        " Node& node = layout.blocks[id]; if (node.stream != Stream::legacy) gauge.peak ="
        " std::max(peak, node.size);",
    ),
    Fault(
        "system-path-does-not-retry",
        "device.cpp",
        "if (now - *wait_start < timeout) {",
        "if (now - *wait_start < timeout && !heap.is_system) {",
    ),
    Fault("system-path-keeps-no-statistics", "heap.cpp", "reserved.add(size);", ""),
    Fault(
        "pages-count-as-backed-after-a-failed-map",
        "backing.cpp",
        "if (outcome) spares.resize(spares.size() - needed);",
        "@ if (outcome.call == Call::map) for (const Pages run : runs) enter(run, spares.data());",
    ),
    Fault(
        "compaction-copies-without-waiting-for-streams",
        "compaction.cpp",
        "&Driver::synchronize_device);",
        "&Driver::synchronize_stream, Stream::legacy);",
    ),
    Fault(
        "failed-set-access-leaks-its-pages",
        "backing.cpp",
        "if (outcome) spares.resize(",
        "if (outcome || outcome.call == Call::set_access) spares.resize(",
    ),
    Fault(
        "waits-on-the-wrong-device",
        "device.cpp",
        "synchronize_stream(context.device, stream);",
        "synchronize_stream(stream == Stream::legacy ? 0 : context.device, stream);",
    ),
    Fault(
        "no-second-search-after-waiting-for-frees",
        "device.cpp",
        "if (outcome && id == 0) outcome = take();",
        "if (outcome && id == 0) outcome = {Outcome::Kind::device_full};",
    ),
    Fault(
        "a-stream-recorded-inside-a-block-is-ignored",
        "allocator.cpp",
        "Block& block = own.heap.layout.blocks[id];",
        "@ if (own.heap.address(id) != address) return {};",
    ),
    Fault(
        "ties-go-to-the-other-block",
        "layout.cpp",
        "const Id id = shelf->find(blocks, {size, 0});",
        "Id id = shelf->find(blocks, {size, 0}); if (id != 0) id = shelf->find_below(blocks,"
        " {blocks[id].size + 1, 0});",
    ),
    Fault(
        "two-options-together-free-mapped-pages-with-cuMemFree",
        "backing.cpp",
        "make_room(spares, count(runs));",
        "@ if (!runs.empty() && context.limit_bytes &&"
        " context.config.small_pool_threshold_bytes != 0)"
        " (void)context.driver->free(context.device, base + page.span(runs[0]).begin);",
    ),
    Fault(
        "a-stale-event-is-trusted",
        "heap.cpp",
        "if (lane.fenced <= seen.finished) {",
        "if (lane.fenced != 0) lane.fenced = lane.freed; @",
    ),
    Fault(
        "the-limit-is-checked-before-the-cache-is-dropped",
        "heap.cpp",
        "const Lane& lane = layout.prepare(request.stream);",
        "@ if (context.limit_bytes && context.stats.reserved_bytes.current + size >"
        " *context.limit_bytes) return {Outcome::Kind::over_limit};",
    ),
    Fault(
        "reserved-stays-up-after-a-trim",
        "backing.cpp",
        "context.stats.reserved_bytes.current -= page.bytes;",
        "",
    ),
    Fault(
        "resetting-peaks-zeroes-the-current-value",
        "allocator.cpp",
        "gauge->peak = gauge->current;",
        "*gauge = {};",
    ),
    Fault(
        "rounding-wraps",
        "heap.h",
        "std::min(request.bytes, kLargestSize)",
        "request.bytes",
    ),
    Fault(
        "a-failed-creation-is-retried-for-ever",
        "backing.cpp",
        "&Driver::create, page.bytes, memory);",
        "@ if (outcome.result == Result::out_of_memory) continue;",
    ),
    Fault(
        "a-handle-is-never-released",
        "backing.cpp",
        "context.call(Call::release, &Driver::release, spares.back());",
        "{};",
    ),
    Fault(
        "frees-addresses-that-it-never-got",
        "heap.cpp",
        "is_cramped |= !outcome;",
        "@ if (!outcome) (void)context.driver->free_addresses(context.device, backing.base,"
        " pages * page);",
    ),
    Fault(
        "an-unmap-error-outlives-its-call",
        "backing.cpp",
        "make_room(spares, count(runs));",
        "@ const auto unmap = [&](Context&, Pages pages) { const Outcome o ="
        " this->unmap(context, pages); if (!o) context.loss = o; return o; };",
    ),
    Fault(
        "aborts-if-the-first-reservation-is-refused",
        "heap.cpp",
        "is_cramped |= !outcome;",
        "if (!outcome) std::abort();",
    ),
    Fault(
        "grows-until-oom-while-old-pages-lie-idle",
        "heap.cpp",
        "context.config.remap ? Source::create_then_idle : Source::create_only",
        "Source::create_only",
    ),
)
# These need something that the proved model does not have.
BEYOND_THE_MODEL = {
    "a-pool-cannot-take-the-others-idle-pages": "a second pool",
    "two-options-together-free-mapped-pages-with-cuMemFree": "a second pool",
    "a-free-before-the-wait-is-missed": "retries",
    "system-path-does-not-retry": "retries",
    "frees-addresses-that-it-never-got": "asking for fewer addresses after a refusal",
}

DEVICE_LOCK = "const Lock lock(devices_.at(device)->mutex);\n  "
# One for each lock and each notification, and for what depends on where a lock is let go.
THREAD_FAULTS = (
    Fault(
        "calls-share-no-lock",
        "allocator.cpp",
        "Lock lock(devices_[device]->mutex);",
        "std::mutex own; Lock lock(own);",
    ),
    Fault("stats-takes-no-lock", "allocator.cpp", DEVICE_LOCK + "return", "return"),
    Fault("reset-peaks-takes-no-lock", "allocator.cpp", DEVICE_LOCK + "Stats&", "Stats&"),
    Fault("snapshot-takes-no-lock", "allocator.cpp", DEVICE_LOCK + "devices_[", "devices_["),
    Fault("waking-others-takes-no-lock", "allocator.cpp", "const Lock lock(device->mutex);", ""),
    Fault(
        "trimming-others-takes-no-lock",
        "device.cpp",
        "Lock own(device->mutex);",
        "std::mutex none; Lock own(none);",
    ),
    Fault(
        "no-lock-after-trimming-others",
        "device.cpp",
        "  lock.lock();\n  return true;",
        "thread_local std::mutex none; lock = Lock(none); return true;",
    ),
    Fault(
        "no-lock-after-a-wait-for-a-stream",
        "device.cpp",
        "if (lets_others_in) lock.lock();",
        "thread_local std::mutex none; if (lets_others_in) lock = Lock(none);",
    ),
    Fault(
        "no-lock-after-the-callback",
        "device.cpp",
        "callbacks_.on_oom(report);\n      lock.lock();",
        "callbacks_.on_oom(report); thread_local std::mutex none; lock = Lock(none);",
    ),
    Fault("waiters-are-not-notified", "device.h", "changed_.notify_all();", ";"),
    Fault(
        "a-request-wakes-nobody",
        "allocator.cpp",
        "request.bytes);\n  own.wake_waiters();",
        "request.bytes);",
    ),
    Fault("one-waiter-is-notified", "device.h", "changed_.notify_all();", "changed_.notify_one();"),
    Fault("the-end-of-a-wait-is-not-notified", "device.cpp", "changed_.notify_all();", ""),
    Fault(
        "a-free-wakes-nobody",
        "allocator.cpp",
        "address, handle);\n  own.wake_waiters();",
        "address, handle);",
    ),
    Fault("an-unpin-wakes-nobody", "allocator.cpp", "if (pins < 0) own.wake_waiters();", ""),
    Fault(
        "a-trim-wakes-nobody",
        "allocator.cpp",
        "(Did::trim);\n    own.wake_waiters();",
        "(Did::trim);",
    ),
    Fault("a-move-wakes-nobody", "device.cpp", "  wake_waiters();\n", ""),
    Fault("an-empty-device-wakes-no-other", "allocator.cpp", "device->wake_waiters();", ""),
    Fault(
        "a-free-lands-before-the-wait",
        "device.cpp",
        "const std::uint64_t seen =",
        "lock.unlock(); lock.lock(); @",
    ),
    Fault(
        "a-stream-is-retired-under-a-wait",
        "device.cpp",
        "|| !awaited_.contains(stream);",
        "|| true;",
    ),
    Fault(
        "retiring-vouches-for-later-work",
        "device.cpp",
        "Progress{stream, last_before}",
        "Progress{stream, heap.layout.lanes.last_ticket}",
    ),
)
