"""What torch_allocators.py runs in each allocator's own process."""

import contextlib
import ctypes
import gc
import os
import time
from collections.abc import Iterator
from typing import Any

from torch_jobs import JOBS, Job, digest, make_deterministic, torch
from vmmref.torch_allocator import use_allocator

MIB = 1 << 20
_held: list[Job] = []


def start(allocator: str) -> str:
    """`allocator` is default, expandable, or vmmref-N for pages of N MiB. Gives the card's name."""
    expandable = allocator == "expandable"
    if allocator.startswith("vmmref-"):
        use_allocator("segment_size_mb:" + allocator.removeprefix("vmmref-"))
    else:
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{expandable}")
        torch.empty(1, device="cuda")
        if torch.cuda.memory_snapshot()[0]["is_expandable"] != expandable:
            raise RuntimeError(f"PyTorch did not take the setting for {allocator}")
    torch.set_num_threads(1)
    make_deterministic()
    # A full collection of all that was imported would land in some passes and not in others.
    gc.freeze()
    return str(torch.cuda.get_device_name())


def clear() -> None:
    _held.clear()
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    if left := torch.cuda.memory_reserved():
        raise RuntimeError(f"{left} bytes are still reserved")
    torch.cuda.reset_peak_memory_stats()


def hold(job: str) -> None:
    """Keeps a warm job for time_held()."""
    clear()
    _held.append(JOBS[job]())
    for _ in range(2):
        _held[0].run_pass()
    torch.cuda.synchronize()


def pin() -> None:
    """Puts every thread on the last four cores, so that no process has better ones than another."""
    cores = sorted(os.sched_getaffinity(0))[-4:]
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def time_held() -> float:
    return _timed_pass(_held[0])[0]


def _timed_pass(job: Job) -> tuple[float, list[Any]]:
    """Milliseconds for each step, and the result."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    result = job.run_pass()
    torch.cuda.synchronize()
    return round((time.perf_counter() - started) * 1000 / job.steps, 3), result


@contextlib.contextmanager
def _device_of(size_mib: int | None) -> Iterator[None]:
    """Ballast from the driver leaves this much free, or up to a page more."""
    if size_mib is None:
        yield
        return
    driver, ballast = ctypes.CDLL("libcuda.so.1"), []
    try:
        # A large allocation costs page tables too, so the last of it is measured anew.
        for margin_mib in (512, 0):
            pages = (torch.cuda.mem_get_info()[0] // MIB - size_mib - margin_mib) // 2
            if pages <= 0:
                continue
            pointer = ctypes.c_uint64()
            if code := driver.cuMemAlloc_v2(
                ctypes.byref(pointer), ctypes.c_size_t(pages * 2 * MIB)
            ):
                raise RuntimeError(f"cuMemAlloc of the ballast gave {code}")
            ballast.append(pointer)
        if abs((free_mib := torch.cuda.mem_get_info()[0] // MIB) - size_mib) > 2:
            raise RuntimeError(f"{free_mib} MiB are free, not {size_mib}")
        yield
    finally:
        for pointer in ballast:
            driver.cuMemFree_v2(pointer)


def trial(
    job: str, size_mib: int | None, timed_passes: int = 1, hashed: bool = False, seed: int = 0
) -> dict[str, Any]:
    """Builds the job on an empty device of that size, and runs one pass and then the timed ones."""
    clear()
    with _device_of(size_mib):
        try:
            outcome = _run(JOBS[job](seed), timed_passes, hashed)
        except torch.OutOfMemoryError:
            outcome = {"completed": False}
        clear()
    return {"size_mib": size_mib, **outcome}


def _run(job: Job, timed_passes: int, hashed: bool) -> dict[str, Any]:
    job.run_pass()
    before = torch.cuda.memory_stats()
    outcome: dict[str, Any] = {"completed": True, "step_ms": []}
    for number in range(timed_passes):
        step_ms, result = _timed_pass(job)
        outcome["step_ms"].append(step_ms)
        if hashed and number == 0:
            outcome["digest"] = digest(result)
        del result
    after = torch.cuda.memory_stats()
    for gauge in ("requested", "reserved"):
        outcome[f"peak_{gauge}_mib"] = round(after[f"{gauge}_bytes.all.peak"] / MIB, 1)
    for key, name, unit in (
        ("num_remaps", "remaps", 1),
        ("remapped_bytes", "remapped_mib", MIB),
        ("num_alloc_retries", "retries", 1),
    ):
        if key in after:
            per_step = (after[key] - before[key]) / unit / (timed_passes * job.steps)
            outcome[f"{name}_per_step"] = round(per_step, 2)
    return outcome
