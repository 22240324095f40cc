#!/usr/bin/env python3
"""Measures vmmref beside PyTorch's two allocators, each in its own process, on an idle GPU.

For training and for generation: whether the results are the same bit for bit; the step time with
memory to spare; the smallest device; and the step time on devices that small. A device's size is
the memory that ballast leaves free once the CUDA context and the kernels are loaded.

    VMMREF_HOME=build/release PYTHONPATH=python bench/torch_allocators.py OUT.json

It needs PyTorch and transformers. The JSON is saved after each part, and a part that fails is
noted there and gives exit status 1.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch_worker as worker
from torch_jobs import JOBS, MODEL, torch

T = TypeVar("T")
Figures = dict[str, Any]
COMPARED = ("default", "expandable", "vmmref-2")


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.allocators = [*COMPARED, *(f"vmmref-{size}" for size in options.segment_size_mb)]
        # Processes differ in speed by themselves, so the timed allocators get several each.
        self.timed = [(name, copy) for copy in range(options.processes) for name in COMPARED]
        keys = dict.fromkeys([*self.timed, *((name, 0) for name in self.allocators)])
        context = multiprocessing.get_context("spawn")
        self.workers = {key: ProcessPoolExecutor(1, context) for key in keys}
        started = [pool.submit(worker.start, name) for (name, _), pool in self.workers.items()]
        self.card = [each.result() for each in started][0]

    def on(self, name: str, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        return self.workers[name, 0].submit(function, *arguments, **options).result()

    def on_all(self, function: Callable[..., T], *arguments: Any) -> dict[tuple[str, int], T]:
        """Side by side."""
        futures = {key: pool.submit(function, *arguments) for key, pool in self.workers.items()}
        return {key: future.result() for key, future in futures.items()}

    def results(self, job: str, _: Figures) -> Figures:
        runs = self.on_all(worker.trial, job, None, 1, True)
        control = self.on("default", worker.trial, job, None, hashed=True, seed=1)
        kept = ("digest", "peak_requested_mib", "peak_reserved_mib")
        return {
            "identical": len({run["digest"] for run in runs.values()}) == 1,
            "another_seed_differs": control["digest"] != runs["default", 0]["digest"],
            **{name: {key: runs[name, 0][key] for key in kept} for name in self.allocators},
        }

    def step_time(self, job: str, _: Figures) -> Figures:
        self.on_all(worker.hold, job)
        self.on_all(worker.pin)
        times: dict[tuple[str, int], list[float]] = {key: [] for key in self.timed}
        for number in range(self.options.rounds):
            first = number % len(self.timed)
            for key in self.timed[first:] + self.timed[:first]:
                times[key].append(self.workers[key].submit(worker.time_held).result())
        figures = {name: spread([times[k] for k in times if k[0] == name]) for name in COMPARED}
        ours = figures["vmmref-2"]["median_ms"]
        ratios = {name: round(ours / figures[name]["median_ms"], 4) for name in COMPARED[:2]}
        return {**figures, "vmmref_over": ratios}

    def smallest_device(self, job: str, so_far: Figures) -> Figures:
        self.on_all(worker.clear)
        floor_mib = int(so_far["results"]["vmmref-2"]["peak_requested_mib"]) // 2 * 2
        return {name: self.search(job, name, floor_mib) for name in self.allocators}

    def search(self, job: str, name: str, floor_mib: int) -> Figures:
        """Gallops up from the peak of live bytes, then bisects to a sixteenth of the excess. An
        allocator that can fail on a larger device might also fit a smaller one that was not tried.
        """
        tried: dict[int, bool] = {}

        def completes(size_mib: int) -> bool:
            tried[size_mib] = self.on(name, worker.trial, job, size_mib)["completed"]
            print(f"  {name} on {size_mib} MiB: {'completes' if tried[size_mib] else 'OOM'}")
            return tried[size_mib]

        low, high = floor_mib, floor_mib + 32
        while not completes(high):
            low, high = high, floor_mib + 3 * (high - floor_mib)
        while high - low > max(4, (high - floor_mib) // 16):
            middle = (low + high) // 4 * 2
            low, high = (low, middle) if completes(middle) else (middle, high)
        return {"size_mib": high, "failed_at_mib": sorted(s for s in tried if not tried[s])}

    def tight(self, job: str, so_far: Figures) -> Figures:
        """Every allocator on each compared one's smallest device, and the others on their own."""
        smallest = {name: each["size_mib"] for name, each in so_far["smallest_device"].items()}
        shared = {smallest[name] for name in COMPARED}
        rows: Figures = {name: [] for name in self.allocators}
        # Size by size, so that what is compared runs at about the same time.
        for size in sorted(set(smallest.values())):
            for name in self.allocators:
                is_own = size == smallest[name]
                if is_own or size in shared:
                    row = self.on(name, worker.trial, job, size, self.options.passes, is_own)
                    rows[name].append(row)
        return rows


def spread(by_process: list[list[float]]) -> Figures:
    times = [each for process in by_process for each in process]
    quartiles = [round(each, 3) for each in statistics.quantiles(times, method="inclusive")]
    return {
        "median_ms": quartiles[1],
        "quartiles_ms": quartiles[::2],
        "range_ms": [min(times), max(times)],
        "by_process_ms": by_process,
    }


def main() -> int:
    parts = [Bench.results, Bench.step_time, Bench.smallest_device, Bench.tight]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--rounds", type=int, default=6, help="timed passes for each process")
    parser.add_argument("--processes", type=int, default=3, help="for each timed allocator")
    parser.add_argument("--passes", type=int, default=2, help="timed passes on a tight device")
    parser.add_argument("--segment-size-mb", type=int, nargs="*", default=[8, 32])
    parser.add_argument("--parts", type=int, default=len(parts), help="run only the first N")
    options = parser.parse_args()

    bench = Bench(options)
    report: Figures = {"card": bench.card, "torch": torch.__version__, "model": MODEL, "errors": []}
    for part in parts[: options.parts]:
        for job in JOBS:
            started, so_far = time.monotonic(), report.setdefault(job, {})
            try:
                so_far[part.__name__] = part(bench, job, so_far)
            except Exception as error:
                traceback.print_exc()
                report["errors"].append(f"{job}, {part.__name__}: {error!r}")
            print(f"{job}, {part.__name__}: {time.monotonic() - started:.0f} s", flush=True)
            options.out.write_text(json.dumps(report, indent=1) + "\n")
    return 1 if report["errors"] else 0


if __name__ == "__main__":
    sys.exit(main())
