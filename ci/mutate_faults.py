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
        "arena.cpp",
        "void Arena::relocate(Bytes from, Bytes to) {",
        "@ struct Undo { FreeIndex& index; Blocks::iterator old; ~Undo() { index.add(old); } }"
        " undo{index_, (new Blocks{*holder_of(to)})->begin()};",
        program="oom-after-compaction.vmm",
    ),
    Fault(
        "report-gives-free-space-from-before-compaction",
        "ladder.cpp",
        "    const Attempt attempt = climb(lock, *heap_, request);",
        "Snapshot early; describe(early); @ const auto make_report = [&](auto&&... arguments) {"
        " OomReport made = this->make_report(arguments...);"
        " const bool small = request.bytes < context_.config.small_pool_threshold_bytes;"
        " if (!attempt.moves.empty())"
        " made.max_free_bytes = measure_free_space(early, small).max_free_bytes;"
        " return made; };",
        program="oom-after-compaction.vmm",
    ),
    Fault(
        "oom-is-lost-after-compaction",
        "ladder.cpp",
        "compacted.is_shortage()) outcome = heap.take(",
        "compacted.is_shortage()) (void)heap.take(",
    ),
    Fault(
        "compaction-reads-the-first-block-of-an-empty-pool",
        "pool_heap.cpp",
        "Outcome compact(std::vector<Move>& moves) override {",
        "@ for (Arena& a : pools_.arenas) if (a.block_at(a.room().begin)->size == 0) return {};",
    ),
    Fault(
        "failed-copy-moves-blocks-but-not-handles",
        "compaction.cpp",
        "const Result result = context_.driver->move(context_.device, batch);",
        "@ if (result != Result::success) arena.relocate(slides[0].from.begin, slides[0].to);",
    ),
    Fault(
        "one-copy-for-each-gap-length",
        "compaction.cpp",
        "const Result result = context_.driver->move(context_.device, batch);",
        "Result result = Result::success; for (const Slide& s : slides) {"
        " const Bytes gap = s.from.begin - s.to, size = s.from.size();"
        " for (Bytes at = 0; at < size && result == Result::success; at += gap) {"
        " const Copy piece{base + s.from.begin + at, base + s.to + at, std::min(gap, size - at)};"
        " result = context_.driver->move(context_.device, {&piece, 1}); } }",
    ),
    Fault(
        "a-pool-cannot-take-the-others-idle-pages",
        "pools.cpp",
        "for (const Arena& arena : pools.arenas) {",
        "@ const Pages room = pools.backing.page().touched(arena.room());"
        " if (keep.count() != 0 && (keep.begin < room.begin || keep.end > room.end)) continue;",
    ),
    Fault(
        "a-free-before-the-wait-is-missed",
        "ladder.cpp",
        "      lock.lock();\n      continue;",
        "lock.lock(); if (timeout.count() == 0) continue;",
    ),
    Fault(
        "the-peak-is-kept-for-each-caller",
        "device_allocator.cpp",
        "context_.stats.allocated_bytes.add(placed.block->size);",
        "Gauge& gauge = context_.stats.allocated_bytes; const Bytes peak = gauge.peak; @"
        " if (request.stream != Stream::legacy) gauge.peak = std::max(peak, placed.block->size);",
    ),
    Fault(
        "system-path-does-not-retry",
        "ladder.cpp",
        "if (now - *wait_start < timeout) {",
        "if (now - *wait_start < timeout && !context_.config.system_path) {",
    ),
    Fault("system-path-keeps-no-statistics", "system_heap.cpp", "reserved.add(raw_size);", ""),
    Fault(
        "pages-count-as-backed-after-a-failed-map",
        "backing.cpp",
        "const Outcome outcome = install(context, runs, std::span(spares_).last(needed));",
        "@ if (outcome.call == Call::map) for (const Pages run : runs) backed_.add(run);",
    ),
    Fault(
        "compaction-copies-without-waiting-for-streams",
        "pool_heap.cpp",
        "context_.driver->synchronize_device(context_.device);",
        "context_.driver->synchronize_stream(context_.device, Stream::legacy);",
    ),
    Fault(
        "failed-set-access-leaks-its-pages",
        "backing.cpp",
        "if (!outcome) return outcome;\n  count_remap(",
        "if (!outcome && outcome.call == Call::set_access) "
        "spares_.resize(spares_.size() - needed); @",
    ),
    Fault(
        "waits-on-the-wrong-device",
        "ladder.cpp",
        "synchronize_stream(context_.device, it->stream);",
        "synchronize_stream(it->stream == Stream::legacy ? 0 : context_.device, it->stream);",
    ),
    Fault(
        "no-second-search-after-waiting-for-frees",
        "ladder.cpp",
        "if (outcome && attempt.placed.block == nullptr) outcome = heap.take(",
        "if (outcome && attempt.placed.block == nullptr) outcome = {Outcome::Kind::device_full};"
        " if (false) outcome = heap.take(",
    ),
    Fault(
        "a-stream-recorded-inside-a-block-is-ignored",
        "device_allocator.cpp",
        "std::vector<Stream>& others = block->other_streams;",
        "if (heap_->find(address).address != address) return {}; @",
    ),
    Fault(
        "ties-go-to-the-other-block",
        "free_index.cpp",
        "entry != bin.end()) return &*entry;",
        "entry != bin.end()) return &*std::prev(bin.lower_bound({entry->first.first + 1, 0}));",
    ),
    Fault(
        "two-options-together-free-mapped-pages-with-cuMemFree",
        "backing.cpp",
        "Outcome Backing::vacate(Context& context, Pages pages) {",
        "@ if (context.limit_bytes && context.config.small_pool_threshold_bytes != 0)"
        " (void)context.driver->free(context.device, base_ + page_.span(pages).begin);",
    ),
    Fault(
        "a-stale-event-is-trusted",
        "fences.cpp",
        "Driver& driver = *context.driver;",
        "@ if (line.fenced != 0) { line.fenced = line.freed; return true; }",
    ),
    Fault(
        "the-limit-is-checked-before-the-cache-is-dropped",
        "pool_heap.cpp",
        "const Bytes size = size_for(request);",
        "@ if (context_.limit_bytes && context_.stats.reserved_bytes.current + size >"
        " *context_.limit_bytes) return {Outcome::Kind::over_limit};",
    ),
    Fault(
        "reserved-stays-up-after-a-trim",
        "backing.cpp",
        "context.stats.reserved_bytes.current -= page_.bytes;",
        "",
    ),
    Fault(
        "resetting-peaks-zeroes-the-current-value",
        "device_allocator.cpp",
        "gauge->peak = gauge->current;",
        "*gauge = {};",
    ),
    Fault("rounding-wraps", "pages.h", "std::min(bytes, kLargestSize)", "bytes"),
    Fault(
        "a-failed-creation-is-retried-for-ever",
        "backing.cpp",
        "const Result result = context.driver->create(context.device, page_.bytes, memory);",
        "@ if (result == Result::out_of_memory) continue;",
    ),
    Fault(
        "a-handle-is-never-released",
        "backing.cpp",
        "context.driver->release(context.device, spares_.back());",
        "Result::success;",
    ),
    Fault(
        "frees-addresses-that-it-never-got",
        "backing.cpp",
        "if (outcome) reservation_ = {0, pages};",
        "@ else (void)context.driver->free_addresses(context.device, base_, pages * page_.bytes);",
    ),
    Fault(
        "an-unmap-error-outlives-its-call",
        "backing.cpp",
        "Outcome Backing::vacate(Context& context, Pages pages) {",
        "@ const auto unmap = [&](Context&, Pages) {"
        " const Outcome o = this->unmap(context, pages); if (!o) context.loss = o; return o; };",
    ),
    Fault(
        "aborts-if-the-first-reservation-is-refused",
        "pool_heap.cpp",
        "if (outcome) break;",
        "@ std::abort();",
    ),
    Fault(
        "grows-until-oom-while-old-pages-lie-idle",
        "pool_heap.cpp",
        "context_.config.remap ? Source::create_then_idle : Source::create_only;",
        "Source::create_only;",
    ),
)
