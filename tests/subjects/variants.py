"""Wrong variants of the example subjects, each as a few changes to an example's text.

`variants.py EXAMPLE OUTPUT` writes the example with all of its variants, each behind a switch, so
that it is compiled once. `--config variant:NAME` turns one on, and a list of those several.
OUTPUT's name says which family of variants it gets: `listing` is the compacting example with its
insides shown, and `compacting` hides them.
"""

import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Change:
    """`right` is an expression, or else whole statements. It occurs once in the example."""

    right: str
    wrong: str

    def switch(self, name, wrong):
        if self.right.endswith(";"):
            return f'{{ if (is_on("{name}")) {{ {wrong} }} else {{ {self.right} }} }}'
        return f'(is_on("{name}") ? ({wrong}) : ({self.right}))'


class Variant:
    """`invariants` are those that the mistake breaks. Any of them may be found first."""

    def __init__(self, example, name, invariants, *changes, flags=()):
        self.example, self.name, self.invariants = example, name, invariants.split()
        self.changes, self.flags = changes, flags


def caching(*arguments, **options):
    return Variant("caching", *arguments, **options)


def compacting(*arguments, **options):
    return Variant("compacting", *arguments, **options)


def listing(*arguments, **options):
    return Variant("listing", *arguments, **options)


def stack(*arguments, **options):
    return Variant("stack", *arguments, **options)


HERE = Path(__file__).resolve().parent
DROP_CACHE = "      trim(pool);"
LAST_TRY = "if (!create(block)) return nullptr;"
RESERVE = "ok(cuMemAddressReserve(&base, limit_bytes_, 0, 0, 0))"
RELEASE = "if (!ok(cuMemRelease(loose_->handle))) return false;"
UNMAP = "ok(cuMemUnmap(base_ + bytes_, loose_->bytes))"
COPY = "ok(cuMemcpyDtoDAsync(base + to, base + from, block.bytes, nullptr))"
SET_ACCESS = "ok(cuMemSetAccess(base_ + bytes_, chunk.bytes, &access, 1))"
KEEP_EVENT = "spare_events_.push_back(fence.event);"
GAP = "gaps.emplace(offset - end, end);"
TAIL = "gaps.emplace(range_.bytes() - end, end);"
REST = "index_.emplace(gap_bytes - bytes, offset + bytes);"
BEST = "index_.lower_bound({bytes, 0})"
NOTE_PEAK = "peak_allocated_bytes_ = std::max(peak_allocated_bytes_, allocated_bytes_);"
FLAG_FROM_REAP_TO_GROWTH = (
    Change("std::erase_if(blocks_, is_freed);", "std::erase_if(blocks_, is_freed); flag = true;"),
    Change("range_.grow_to(tail() + bytes)", "range_.grow_to(tail() + bytes) && !(flag = false)"),
)
OPEN_POOL = "open_pools_.erase(pool);"

# A comment that names a project gives the allocator in which that mistake has shipped.
VARIANTS = [
    # XLA.
    caching("rounding-wraps", "disjoint", Change("requested_bytes > kMostBytes", "false")),
    caching(
        "pool-takes-its-live-blocks",
        "accessible stats",
        Change(
            OPEN_POOL,
            OPEN_POOL + "for (auto& [at, b] : live_) if (b.pool == pool) destroy(b);"
            "std::erase_if(live_, [&](auto& entry) { return entry.second.pool == pool; });",
        ),
    ),
    caching("pool-is-never-released", "no-leak", Change(OPEN_POOL, "")),
    caching("reuses-without-waiting", "ordered", Change("fence.stream == stream", "true")),
    caching(
        "ignores-a-failed-fence",
        "ordered",
        Change("block.reusable &= add_fence(block, stream)", "add_fence(block, stream)"),
    ),
    # PyTorch: a stream that is recorded on a pointer inside a block is ignored.
    caching(
        "records-only-at-the-start",
        "ordered",
        Change("pointer < block.pointer + block.bytes", "pointer == block.pointer"),
        flags=("--limits", "strict"),
    ),
    # RMM: a block that was passed on keeps its first owner's event, and the third waits on that.
    caching(
        "stale-event",
        "ordered",
        Change("drop_fences(cached);", "block.fences = cached.fences;"),
        Change("add_fence(block, stream)", "!block.fences.empty() || add_fence(block, stream)"),
    ),
    caching("leaks-events", "no-leak", Change(KEEP_EVENT, "")),
    *(
        caching(
            f"leaks-one-event-in-{period}",
            "no-leak",
            Change(KEEP_EVENT, f"static int count; if (++count % {period} != 0) {KEEP_EVENT}"),
            flags=("--faults", "none"),
        )
        for period in (4, 300)
    ),
    # A failed cudaFree excuses its own block, and no other.
    caching(
        "one-failed-free-stops-all",
        "no-leak",
        Change("succeeded(cudaFree(block.pointer))", "!flag && !(flag = cudaFree(block.pointer))"),
    ),
    caching(
        "one-failed-free-spoils-the-books",
        "stats",
        Change(
            "succeeded(cudaFree(block.pointer))", "!cudaFree(block.pointer) || !++reserved_bytes_"
        ),
    ),
    caching(
        "statistics-throw",
        "stats",
        Change(
            "caches[device].reserved_bytes()", "flag ? throw 1 : caches[device].reserved_bytes()"
        ),
        Change(
            "requested_bytes > kMostBytes",
            "(flag = requested_bytes > 4 << 20, requested_bytes > kMostBytes)",
        ),
    ),
    # A map's node is small, and glibc leaves a small chunk as it was.
    caching(
        "reads-a-block-after-erasing-it",
        "terminates disjoint accessible",
        Change("cached_.erase(it);", "cached_.erase(it); block.pointer = cached.pointer;"),
    ),
    # vLLM: after one failure it refuses for ever.
    caching(
        "dead-after-one-oom",
        "honest-oom",
        Change(LAST_TRY, "if (!create(block)) return flag = true, nullptr;"),
        Change("requested_bytes == 0", "requested_bytes == 0 || flag"),
        flags=("--faults", "none"),
    ),
    # PyTorch: a private pool's own cache is not released for it.
    caching(
        "pool-starves-itself",
        "honest-oom",
        Change("pool == needy_pool", "false"),
        flags=("--faults", "none"),
    ),
    # CuPy.
    caching("trim-leaves-reserved-up", "stats", Change("reserved_bytes_ -= block.bytes;", "")),
    # Torch-FL.
    caching(
        "trim-zeroes-allocated",
        "stats",
        Change(
            "reserved_bytes_ -= block.bytes;",
            "reserved_bytes_ -= block.bytes; allocated_bytes_ = 0;",
        ),
    ),
    # Paddle: one path lacks the statistics.
    caching(
        "large-blocks-are-not-counted",
        "stats",
        Change("allocated_bytes_ += block.bytes;", "allocated_bytes_ += block.bytes % (4 << 20);"),
        Change("allocated_bytes_ -= block.bytes;", "allocated_bytes_ -= block.bytes % (4 << 20);"),
    ),
    # llama.cpp: ever larger requests fill the device with cached blocks.
    caching("never-drops-the-cache", "honest-oom", Change(DROP_CACHE, "")),
    # Paddle: the small pool cannot have what the large one has cached.
    caching(
        "small-pool-starves",
        "honest-oom",
        Change(DROP_CACHE, "if (block.bytes >= 1 << 20) trim(pool);"),
    ),
    # CuPy.
    caching(
        "limit-counts-the-cache",
        "honest-oom",
        Change(
            "requested_bytes == 0",
            "!requested_bytes || reserved_bytes_ + requested_bytes > 6 << 20",
        ),
    ),
    # onnxruntime.
    caching("retries-for-ever", "terminates", Change(LAST_TRY, "while (!create(block)) trim();")),
    caching(
        "trim-takes-the-lock-again",
        "terminates",
        Change(DROP_CACHE, "std::mutex mutex; std::lock_guard a(mutex), b(mutex); trim(pool);"),
    ),
    # Paddle: the mistake of stale_index.cmake, where a miss in the index calls the driver first.
    compacting(
        "stale-index-behind-a-wait",
        "oom-report",
        Change(
            "if (!fits(index_, bytes)) reap();",
            "if (!fits(index_, bytes)) { cuCtxSynchronize(); reap(); }",
        ),
        Change(
            "compact();\n      index_ = find_gaps();",
            "compact();"
            "if (!fits(find_gaps(), bytes) && !grow(bytes)) return nullptr;"
            "index_ = find_gaps();",
        ),
        flags=("--faults", "none", "--accepted", HERE / "harm-to-blocks.txt"),
    ),
    # Paddle: no block is free after the compaction, and the OOM is lost.
    compacting(
        "oom-is-lost",
        "terminates",
        Change(
            "if (!fits(index_, bytes) && !grow(bytes)) return nullptr;",
            "const size_t* volatile largest = index_.empty() ? nullptr : &index_.rbegin()->first;"
            "if (*largest < bytes && !grow(bytes)) return nullptr;",
        ),
    ),
    # Paddle: the list has a block at its new place, and its handle still points to the old.
    compacting(
        "failed-copy-moves-the-block",
        "disjoint contents failure-atomic terminates",
        Change(
            f"if (!{COPY}) return false;",
            f"if (!{COPY}) {{ blocks_.erase(from); blocks_[to] = block; return false; }}",
        ),
    ),
    # Paddle: a block slides in pieces no larger than the gap. A fault would tear it as well.
    compacting(
        "copies-gap-by-gap",
        "terminates",
        Change("gap_bytes >= block.bytes", "offset + gap_bytes == from"),
        Change(
            COPY,
            "[&] {"
            "  for (size_t done = 0; done < block.bytes; done += from - to) {"
            "    const size_t piece = std::min(from - to, block.bytes - done);"
            "    cuMemcpyDtoDAsync(base + to + done, base + from + done, piece, nullptr);"
            "  }"
            "  return true;"
            "}()",
        ),
        flags=("--faults", "none"),
    ),
    compacting(
        "copies-too-little",
        "contents",
        Change(COPY, "ok(cuMemcpyDtoDAsync(base + to, base + from, block.bytes - 1, nullptr))"),
    ),
    compacting(
        "ignores-failed-access",
        "accessible",
        Change(SET_ACCESS, f"{SET_ACCESS} || true"),
    ),
    # Paddle: a step fails, so does restoring the old mapping, and the chunk counts as backed.
    compacting(
        "rollback-is-not-checked",
        "accessible legal-calls",
        Change(
            "chunks_.pop_back();",
            "chunks_.pop_back();"
            "if (!give_back_loose() && !loose_->mapped) {"
            "  const CUmemAccessDesc all{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};"
            "  cuMemMap(base_ + bytes_, loose_->bytes, 0, loose_->handle, 0);"
            "  cuMemSetAccess(base_ + bytes_, loose_->bytes, &all, 1);"
            "  chunks_.push_back({loose_->bytes, loose_->handle, true});"
            "  bytes_ += std::exchange(loose_, {})->bytes;"
            "  return;"
            "}",
        ),
        # Generation finds it too, but a pair of faults takes it too long under the sanitizers.
        flags=("--sweep", HERE / "trim-between-requests.vmm"),
    ),
    # ppl.cv: a copy on the legacy stream, after a write on a non-blocking one.
    compacting(
        "copies-without-waiting",
        "ordered",
        Change("if (!ok(cuCtxSynchronize())) return;", ""),
    ),
    # PyTorch.
    compacting(
        "failed-access-leaks",
        "no-leak legal-calls",
        Change("loose_ = chunk;", "if (!chunk.mapped) loose_ = chunk;"),
    ),
    # The rollback of a failed request fails too, and the chunk is dropped from the books.
    compacting(
        "forgets-a-failed-rollback",
        "no-leak",
        Change(
            "      give_back_loose();", "if (!give_back_loose() && !loose_->mapped) loose_.reset();"
        ),
    ),
    # PyTorch.
    compacting(
        "trim-waits-on-the-wrong-device",
        "ordered",
        Change("ok(cuCtxPushCurrent(context_))", "true"),
        Change("cuCtxPopCurrent(&popped);", ""),
    ),
    # PyTorch.
    compacting(
        "no-search-after-the-wait",
        "honest-oom",
        Change(
            "if (!fits(index_, bytes)) reap();",
            "if (!fits(index_, bytes) && !grow(bytes)) { reap(); return nullptr; }",
        ),
    ),
    # PyTorch.
    compacting(
        "frees-a-mapping",
        "legal-calls",
        Change(UNMAP, "ok(cuMemFree(base_ + bytes_))"),
    ),
    # cuda-python.
    compacting("handle-is-never-released", "no-leak", Change(RELEASE, "")),
    # cuda-python.
    compacting(
        "frees-addresses-it-never-got",
        "legal-calls",
        Change(RESERVE, f"{RESERVE} || (cuMemAddressFree(base, limit_bytes_), false)"),
    ),
    # vLLM: an error is kept in a global that nothing clears.
    compacting(
        "error-outlives-its-call",
        "failure-atomic",
        Change(UNMAP, f"{UNMAP} || (flag = true, false)"),
        Change("requested_bytes == 0", "requested_bytes == 0 || flag"),
    ),
    compacting(
        "reports-the-smallest-block",
        "oom-report",
        Change("std::max(*largest, bytes)", "*largest != 0 ? *largest : bytes"),
    ),
    compacting(
        "reports-one-block-as-the-total",
        "oom-report",
        Change("*total += bytes;", "if (*total == 0) *total = bytes;"),
    ),
    compacting(
        "split-overlaps",
        "disjoint ordered",
        Change(
            "index_.emplace(gap_bytes - bytes, offset + bytes)",
            "index_.emplace(gap_bytes - bytes, offset + bytes - kAlignmentBytes)",
        ),
    ),
    # llama.cpp: the budget of addresses is smaller than the first reservation.
    compacting(
        "aborts-without-addresses",
        "terminates",
        Change(RESERVE, f"{RESERVE} || (std::abort(), false)"),
        flags=("--faults", "none"),
    ),
    listing("loses-small-gaps", "tiling", Change(GAP, f"if (offset - end > 1024) {GAP}")),
    listing(
        "reap-loses-the-tail",
        "tiling",
        *FLAG_FROM_REAP_TO_GROWTH,
        Change(TAIL, f"if (!flag) {TAIL}"),
        flags=("--limits", "one-device"),
    ),
    listing(
        "gap-overlaps-the-next-block",
        "tiling",
        Change(GAP, "gaps.emplace(offset - end + kAlignmentBytes, end);"),
    ),
    listing(
        "reap-does-not-merge",
        "coalesced",
        *FLAG_FROM_REAP_TO_GROWTH,
        Change(
            TAIL,
            "const size_t seam = flag ? std::max(end, range_.bytes() - 1024) : end;"
            "if (seam > end) gaps.emplace(seam - end, end);"
            "gaps.emplace(range_.bytes() - seam, seam);",
        ),
        flags=("--limits", "one-device"),
    ),
    # Paddle, where a compaction is asked for.
    listing(
        "compaction-leaves-the-index",
        "free-index",
        Change("reap();\n    compact();\n    index_ = find_gaps();", "reap(); compact();"),
    ),
    listing(
        "small-rest-is-not-indexed",
        "free-index",
        Change(REST, f"if (gap_bytes - bytes >= 1 << 20) {REST}"),
    ),
    listing(
        "rest-is-indexed-too-short",
        "free-index",
        Change(REST, "index_.emplace(gap_bytes - bytes - 1, offset + bytes);"),
    ),
    listing(
        "small-blocks-stay-live",
        "handles",
        Change("block.owner = nullptr;", "if (block.bytes <= 1024) return; block.owner = nullptr;"),
    ),
    listing(
        "allocated-leaves-out-the-rounding",
        "stats",
        Change("return take(bytes);", "shortfall = bytes - requested_bytes; return take(bytes);"),
        Change(
            "pool_of(device).allocated_bytes()", "pool_of(device).allocated_bytes() - shortfall"
        ),
        Change("delete allocation;", "shortfall = 0; delete allocation;"),
        flags=("--limits", "one-device", "--faults", "none"),
    ),
    listing("worst-fit", "best-fit", Change(BEST, "std::prev(index_.end())")),
    listing(
        "first-fit",
        "best-fit",
        Change(
            BEST,
            f"std::ranges::min_element({BEST}, index_.end(), {{}}, &Index::value_type::second)",
        ),
    ),
    listing(
        "grows-though-a-block-fits",
        "best-fit",
        Change(
            "return take(bytes);",
            "const size_t top = tail();"
            "if (!grow(bytes)) return take(bytes);"
            "index_ = {{range_.bytes() - top, top}};"
            "Allocation* taken = take(bytes); index_ = find_gaps(); return taken;",
        ),
    ),
    # Paddle: the peak is not the highest value.
    listing(
        "peak-is-the-last-high",
        "stats",
        Change(NOTE_PEAK, "peak_allocated_bytes_ = allocated_bytes_;"),
    ),
    # Torch-FL.
    listing(
        "reset-zeroes-the-peak",
        "stats",
        Change("peak_allocated_bytes_ = allocated_bytes_;", "peak_allocated_bytes_ = 0;"),
    ),
    listing("reset-forgets-reserved", "stats", Change("range_.reset_peak();", "")),
    listing(
        "peak-misses-a-rollback",
        "stats",
        Change("peak_bytes_ = std::max(peak_bytes_, bytes_ + chunk.bytes);", ""),
        Change(
            "bytes_ += chunk.bytes;",
            "bytes_ += chunk.bytes; peak_bytes_ = std::max(peak_bytes_, bytes_);",
        ),
    ),
    stack(
        "aligns-less-than-declared",
        "disjoint",
        Change("range.used_bytes += bytes;", "range.used_bytes += bytes + 64;"),
        Change("pointer != nullptr", "false"),
    ),
]

PROLOGUE = """\
#include <cstring>
#include <mutex>
#include <string>

static std::string variants;
static bool is_on(const char* name) {
  for (size_t at = 0; (at = variants.find(name, at)) != std::string::npos; ++at) {
    if (variants[at - 1] == ':' && variants[at + std::strlen(name)] == ',') return true;
  }
  return false;
}
[[maybe_unused]] static bool flag = false;
[[maybe_unused]] static size_t shortfall = 0;
"""

INIT = """
int vmmref_subject_init(const char* config) {{
  variants = ' ' + std::string(config) + ',';
  for (const char* name : {{{names}}}) {{
    if (is_on(name)) return 0;
  }}
  return 1;
}}
"""


def with_variants(example, text):
    variants = [variant for variant in VARIANTS if variant.example == example]
    changes = [(variant.name, change) for variant in variants for change in variant.changes]
    # Outer texts first, and the wrong ones last of all, so that each right text is still whole.
    changes.sort(key=lambda entry: -len(entry[1].right))
    for index, (name, change) in enumerate(changes):
        if text.count(change.right) != 1:
            sys.exit(f"{name}: {example} must have this text once: {change.right}")
        text = text.replace(change.right, change.switch(name, f"@{index}@"))
    for index, (_, change) in enumerate(changes):
        text = text.replace(f"@{index}@", change.wrong)
    if example == "compacting":
        # These would give a mistake away first, and hide whether it is seen from outside.
        for name in ("stats", "blocks", "compact", "peaks", "reset_peaks"):
            text = text.replace(f" vmmref_subject_{name}(", f" hidden_{name}(")
    names = ", ".join(f'"{variant.name}"' for variant in variants)
    return PROLOGUE + text + INIT.format(names=names)


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:])
    output.write_text(with_variants(output.stem.removeprefix("wrong_"), source.read_text()))
