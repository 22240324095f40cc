"""Jobs that run out of memory, for bench/oom_advice.py. They use only kernels that need no library,
and never read a result, so that they run on the stand-ins as on a GPU.

Usage: oom_jobs.py NAME SNAPSHOT [ADVICE]. The sizes are for a device of 8 GiB. On a larger one they
are doubled as often as it allows, and the rest is taken first.

ADVICE is a line of Python, which runs where its comment says, or else at the start.
Advice to stop a neighbour, or to keep results on the host, is followed as a user would follow it.
"""

import ctypes
import importlib
import os
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

MIB = 1 << 20
DEVICE_MIB = 8192
#: Not empty once the job has been edited as the advice on growth asks. Only a sample is kept, to
#: spare the host's memory.
KEPT_ON_HOST: list[bool] = []
torch: Any = importlib.import_module("torch") if __name__ == "__main__" else None


@cache
def scale() -> int:
    return 1 << max(0, (int(torch.cuda.mem_get_info()[0]) // (DEVICE_MIB * MIB)).bit_length() - 1)


def mib(size: float) -> int:
    """As a number of floats."""
    return int(size * scale() * MIB / 4)


def model(layers: int, weights_mib: float, widening: int = 4) -> Any:
    def forward(self: Any, x: Any) -> Any:
        wide = (x * self.weight[0]).repeat(widening).relu()
        return x + wide.view(widening, -1).sum(0)

    layer = type("Layer", (torch.nn.Module,), {"forward": forward})
    stack = torch.nn.Sequential(*(layer() for _ in range(layers)))
    for each in stack:
        each.weight = torch.nn.Parameter(torch.empty(mib(weights_mib)))
    return stack.cuda()


def lengths(seed: int, low: float, high: float, count: int) -> list[float]:
    draw = random.Random(seed)
    return [draw.uniform(low, high) for _ in range(count)]


def rising(low: float, high: float, count: int) -> list[float]:
    return [low + (high - low) * step / (count - 1) for step in range(count)]


def train(batches: list[float], layers: int = 8, weights: float = 40, keep: str = "") -> None:
    net = model(layers, weights)
    optimizer = torch.optim.Adam(net.parameters())
    history = []
    for size in batches:
        batch = torch.empty(mib(size), device="cuda")
        output = net(batch)
        output.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        if keep:
            kept = output.detach() if keep == "outputs" else net(batch).sum()
            history.append(kept.detach()[..., None][:1].cpu() if KEPT_ON_HOST else kept)


def train_and_evaluate(train_mib: float, evaluate_mib: float) -> None:
    net = model(8, 60)
    optimizer = torch.optim.SGD(net.parameters(), momentum=0.9)
    averages: list[Any] = []
    for _ in range(3):
        for _ in range(4):
            loss = net(torch.empty(mib(train_mib), device="cuda")).sum()
            loss.backward()
            optimizer.step()
        averages = [each.detach().clone() for each in net.parameters()] + averages[:8]
        with torch.no_grad():
            net(torch.empty(mib(evaluate_mib), device="cuda"))


def decode(layers: int, prompt_mib: float, token_mib: float, tokens: int) -> None:
    weights = torch.empty(mib(2000), device="cuda")
    caches = [torch.empty(mib(prompt_mib), device="cuda") for _ in range(layers)]
    for _ in range(tokens):
        for index in range(layers):
            caches[index] = torch.cat([caches[index], weights[: mib(token_mib)]])
        torch.empty(mib(30 * prompt_mib), device="cuda")


def serve(seed: int, in_flight: int, largest_mib: float, weights_mib: float = 2000) -> None:
    weights = torch.empty(mib(weights_mib), device="cuda")
    draw = random.Random(seed)
    running: dict[int, Any] = {}
    for size in lengths(seed, largest_mib / 20, largest_mib, 300):
        scratch = torch.empty(mib(4 * size), device="cuda")
        running[draw.randrange(in_flight)] = weights[: mib(size)].clone()
        del scratch


def accumulate(batches: list[float], parts: int, layers: int, recompute: bool = False) -> None:
    net = model(layers, 30, 3)
    optimizer = torch.optim.AdamW(net.parameters())
    checkpoint = importlib.import_module("torch.utils.checkpoint").checkpoint_sequential
    for index, size in enumerate(batches):
        batch = torch.empty(mib(size), device="cuda", requires_grad=True)
        output = checkpoint(net, 4, batch, use_reentrant=True) if recompute else net(batch)
        output.sum().backward()
        if index % parts == parts - 1:
            optimizer.step()
            optimizer.zero_grad()


def distil(batches: list[float]) -> None:
    teacher, student = model(12, 150), model(6, 30)
    optimizer = torch.optim.SGD(student.parameters(), momentum=0.9)
    for size in batches:
        batch = torch.empty(mib(size), device="cuda")
        with torch.no_grad():
            target = teacher(batch)
        (student(batch) - target).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def pin(scratch_mib: float, kept_mib: float, next_mib: float) -> None:
    results = []
    for _ in range(2):
        torch.empty(mib(scratch_mib), device="cuda")
        results.append(torch.empty(mib(kept_mib), device="cuda"))
        scratch_mib = next_mib


def prefetch(streams: int, staging_mib: float, batch_mib: float) -> None:
    loaded = []
    for _ in range(streams):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.empty(mib(staging_mib), device="cuda")
            loaded.append(torch.empty(mib(24), device="cuda"))
    train([batch_mib] * 4)


def graphs(count: int, scratch_mib: float, then_mib: float) -> None:
    captured = [torch.cuda.CUDAGraph() for _ in range(count)]
    for graph in captured:
        with torch.cuda.graph(graph):
            torch.empty(mib(scratch_mib), device="cuda").zero_()
    torch.empty(mib(then_mib), device="cuda")


def in_pool(scratch_mib: float, pooled_mib: float) -> None:
    torch.empty(mib(scratch_mib), device="cuda")
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        torch.empty(mib(pooled_mib), device="cuda")


def hold(sizes: list[float]) -> None:
    held = [torch.empty(mib(size), device="cuda") for size in sizes]
    held.clear()


def after_probing(job: Callable[[], None]) -> None:
    for size in (30000, 15000):
        with suppress(torch.OutOfMemoryError):
            torch.empty(mib(size), device="cuda")
    job()


@dataclass(frozen=True)
class Job:
    #: What it was written to die of.
    cause: str
    run: Callable[[], None]
    settings: str = ""
    fraction: float = 1
    #: Taken by a library in this process, and by another process.
    outside_mib: int = 0
    neighbour_mib: int = 0


ROUNDUP = "roundup_power2_divisions"
JOBS = {
    "lengths-1": Job("holes", partial(train, lengths(1, 20, 160, 40))),
    "lengths-2": Job("holes", partial(train, lengths(2, 10, 56, 40), 24, 20)),
    "lengths-3": Job("holes", partial(train, lengths(3, 100, 320, 40), 3, 80)),
    "curriculum": Job("holes", partial(train, rising(30, 140, 30))),
    "shrinking-then-long": Job("holes", partial(train, [*rising(120, 40, 12), 156])),
    "evaluation": Job("holes", partial(train_and_evaluate, 110, 520)),
    "serving-1": Job("holes", partial(serve, 1, 12, 480)),
    "serving-2": Job("holes", partial(serve, 2, 40, 190)),
    "serving-3": Job("holes", partial(serve, 3, 4, 640)),
    "serving-4": Job("holes", partial(serve, 4, 20, 200, 4500)),
    "one-result": Job("holes", partial(pin, 5000, 16, 6000)),
    "larger-result": Job("holes", partial(pin, 4200, 900, 4800)),
    "after-probing": Job("holes", partial(after_probing, partial(serve, 5, 10, 520))),
    "accumulation": Job("holes", partial(accumulate, lengths(11, 20, 140, 32), 4, 10)),
    "accumulation-rising": Job("holes", partial(accumulate, rising(40, 114, 24), 2, 12)),
    "recomputation": Job("holes", partial(accumulate, lengths(12, 60, 270, 24), 1, 12, True)),
    "distillation": Job("holes", partial(distil, lengths(13, 30, 140, 30))),
    "deep": Job("holes", partial(train, lengths(14, 8, 37, 40), 36, 14)),
    "long-outlier": Job("too-large", partial(train, [*lengths(15, 30, 70, 12), 200])),
    "distillation-outlier": Job("too-large", partial(distil, [*lengths(16, 40, 80, 8), 230])),
    "side-stream": Job("other-stream", partial(prefetch, 1, 4000, 90)),
    "four-streams": Job("other-stream", partial(prefetch, 4, 1200, 70)),
    "loader-stream": Job("other-stream", partial(prefetch, 2, 800, 120)),
    "one-graph": Job("private-pool", partial(graphs, 1, 4096, 5000)),
    "many-graphs": Job("private-pool", partial(graphs, 6, 1000, 3000)),
    "inside-a-pool": Job("private-pool", partial(in_pool, 6000, 3000)),
    "roundup-weights": Job("rounding", partial(hold, [2100] * 3), f"{ROUNDUP}:2"),
    "roundup-training": Job("rounding", partial(train, [130] * 4), f"{ROUNDUP}:2"),
    "roundup-serving": Job("rounding", partial(serve, 6, 16, 330, 2600), f"{ROUNDUP}:4"),
    "large-segments": Job("rounding", partial(hold, [7000, 700, 3]), "large_segment_size_mb:512"),
    "fraction": Job("limit", partial(train, [100] * 4), fraction=0.5),
    "fraction-serving": Job("limit", partial(serve, 7, 8, 300), fraction=0.5),
    "fraction-setting": Job("limit", partial(train, [80] * 4), "per_process_memory_fraction:0.4"),
    "fraction-distillation": Job("limit", partial(distil, lengths(17, 30, 90, 12)), fraction=0.6),
    "neighbour": Job("other-process", partial(train, [100] * 4), neighbour_mib=4000),
    "neighbour-serving": Job("other-process", partial(serve, 8, 8, 300), neighbour_mib=4500),
    "library": Job("outside-allocator", partial(train, [100] * 4), outside_mib=4000),
    "kept-outputs": Job("growth", partial(train, [70] * 100, keep="outputs")),
    "kept-graphs": Job("growth", partial(train, [12] * 100, keep="graphs")),
    "kept-lengths": Job("growth", partial(train, lengths(9, 30, 70, 200), keep="outputs")),
    "long-generation": Job("growth", partial(decode, 16, 20, 4, 200)),
    "large-batch": Job("too-large", partial(train, [300] * 2)),
    "large-model": Job("too-large", partial(train, [8] * 2, 32, 100)),
    "one-tensor": Job("too-large", partial(hold, [500, 20000])),
}


def take_beside(job: Job) -> Iterator[Any]:
    """The stand-ins give each process devices of its own, so there a neighbour is a library too."""
    on_gpu = "VMMREF_MOCK_CAPACITY" not in os.environ
    if job.neighbour_mib and on_gpu:
        take = f"x = torch.empty({mib(job.neighbour_mib)}, device='cuda')"
        code = f"import torch; {take}; print(); input()"
        pipe = subprocess.PIPE
        neighbour = subprocess.Popen(
            [sys.executable, "-uc", code], stdin=pipe, stdout=pipe, stderr=pipe
        )
        yield neighbour, neighbour.stdout and neighbour.stdout.readline()
    if size := job.outside_mib + (0 if on_gpu else job.neighbour_mib):
        address = ctypes.c_uint64()
        yield ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(
            ctypes.byref(address), ctypes.c_size_t(4 * mib(size))
        )


def follow(advice: str) -> None:
    place = re.search(r"# just before oom_jobs.py:(\d+)", advice)

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and place and frame.f_lineno == int(place[1]):
            exec(advice)
        return trace if frame.f_code.co_filename == __file__ else None

    if place:
        sys.settrace(trace)
    else:
        exec(advice)


def main(name: str, snapshot: str, advice: str = "") -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    snapshot_on_oom = importlib.import_module("vmmref").snapshot_on_oom
    job = JOBS[name]
    if "nvidia-smi" in advice:
        job, advice = Job(job.cause, job.run), ""
    if advice.startswith("kept = "):
        KEPT_ON_HOST.append(True)
        advice = ""
    free, total = torch.cuda.mem_get_info()
    ballast = torch.empty(max(0, free - 4 * mib(DEVICE_MIB)), dtype=torch.uint8, device="cuda")
    torch.empty(1, device="cuda")
    beside = list(take_beside(job))
    if job.fraction < 1:
        torch.cuda.set_per_process_memory_fraction(
            (ballast.numel() + 4 * mib(job.fraction * DEVICE_MIB)) / total
        )
    with snapshot_on_oom(snapshot):
        follow(advice)
        job.run()
    print("finished, beside", len(beside))


if __name__ == "__main__":
    main(*sys.argv[1:])
