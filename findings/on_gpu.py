#!/usr/bin/env python3
"""Runs a program on a real GPU, through PyTorch's Python API, and prints what goes wrong.

Neither vmmref's mock nor its checks are involved, so this tells a real fault from a false alarm.
Ballast makes the device as small as the program's. It uses one device, and cannot pause a
thread. A program with `fail` lines
is run under `vmmref run --driver cuda`, which counts calls from the start, and not from that line.

Usage: findings/on_gpu.py PROGRAM [LIBRARY]

With LIBRARY, such as the RMM adapter in vmmref's cache, that subject allocates and PyTorch only
provides the streams. The exit status is 1 for a violation, or that of the subject's crash.
"""

import contextlib
import ctypes
import importlib
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

MIB = 1 << 20
# About 0.2 s. Work has to be still pending when the following operations run.
DELAY_CYCLES = 400_000_000


def size_of(text: str) -> int:
    match = re.fullmatch(r"([\d.]+)([kmgt]?)i?b?", text.lower())
    if not match:
        sys.exit(f"not a size: {text!r}")
    number = float(match[1]) if "." in match[1] else int(match[1])
    return int(number * (1 << 10 * " kmgt".index(match[2] or " ")))


def violation(invariant: str, what: str) -> NoReturn:
    print(f"violation of {invariant}: {what}", flush=True)
    os._exit(1)


@dataclass
class Block:
    address: int
    size: int
    stream: Any
    tag: int = 0
    tensor: Any = None


class Device:
    def __init__(self, library: str | None) -> None:
        self.torch = importlib.import_module("torch")
        self.cuda = self.torch.cuda
        self.streams = [self.cuda.default_stream(), *(self.cuda.Stream() for _ in range(7))]
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.live: dict[str, Block] = {}
        self.pools: dict[str, Any] = {}
        self.graphs: dict[str, Any] = {}
        self.scopes: list[Any] = []
        self.capture: Any = None
        self.subject = None
        self.capacity = 0
        self.is_armed = False
        if library:
            ctypes.CDLL(f"libcudart.so.{self.torch.version.cuda[:2]}", ctypes.RTLD_GLOBAL)
            self.subject = ctypes.CDLL(library)
            self.subject.vmmref_subject_alloc.restype = c_void_p
        # Kernels take memory when they are first used, so that has to come before the ballast.
        self.cuda._sleep(1)
        self.write(Block(self.take(MIB), MIB, None), self.streams[1], late=False)
        self.cuda.synchronize()

    def take(self, size: int) -> int:
        address = c_uint64()
        self.driver.cuMemAlloc_v2(ctypes.byref(address), c_size_t(size))
        return address.value

    def shrink_to(self, capacity: int) -> None:
        self.capacity = capacity
        room = self.take(capacity)
        for size in (1024 * MIB, 64 * MIB, 2 * MIB):
            while room and self.take(size):
                pass
        self.driver.cuMemFree_v2(c_uint64(room))

    def reserve(self, size: int) -> int:
        address, zero = c_uint64(), c_uint64(0)
        self.driver.cuMemAddressReserve(ctypes.byref(address), c_size_t(size), zero, zero, zero)
        return address.value

    def limit_addresses_to(self, budget: int) -> None:
        """Gaps under 32 GiB are left, because the host needs addresses too."""
        room = self.reserve(budget)
        for size in (1 << 40, 1 << 35):
            while self.reserve(size):
                pass
        self.driver.cuMemAddressFree(c_uint64(room), c_size_t(budget))

    def write(self, block: Block, stream: Any, late: bool) -> None:
        with self.cuda.stream(stream):
            self.cuda._sleep(DELAY_CYCLES if late else 1)
        where = c_uint64(block.address)
        on = c_void_p(stream.cuda_stream)
        if code := self.driver.cuMemsetD8Async(where, block.tag, c_size_t(block.size), on):
            violation("accessible", f"a write to the block at {block.address:#x} gave error {code}")

    def request(self, size: int, stream: Any, pool: str | None) -> Block | None:
        if self.subject:
            on = c_void_p(stream.cuda_stream)
            address = self.subject.vmmref_subject_alloc(c_size_t(size), 0, on)
            return Block(address, size, stream) if address else None
        if pool and pool not in self.pools:
            self.pools[pool] = self.cuda.MemPool()
        place = self.cuda.use_mem_pool(self.pools[pool]) if pool else contextlib.nullcontext()
        try:
            with self.cuda.stream(stream), place:
                if size >> 63:  # No tensor is so large. The raw interface takes a signed size.
                    return Block(self.cuda.caching_allocator_alloc(size - (1 << 64)), size, stream)
                tensor = self.torch.empty(size, dtype=self.torch.uint8, device="cuda")
                return Block(tensor.data_ptr(), size, stream, tensor=tensor)
        except RuntimeError as error:
            self.judge(error)
            return None

    def judge(self, error: RuntimeError) -> None:
        """An OOM is no fault, and nor is the one error that follows a `fail`."""
        if "out of memory" not in str(error) and not self.is_armed:
            violation("failure-atomic", str(error))
        print(f"  {error!s:.60}", flush=True)

    def alloc(self, size: int, stream: Any, pool: str | None) -> Block | None:
        block = self.request(size, stream, pool)
        if not block and self.is_armed:
            self.is_armed = False
            return None
        if block and size > self.cuda.mem_get_info()[1]:
            violation("disjoint", f"a request for {size} bytes got {block.address:#x}")
        if not block and not self.subject:
            if self.request(size, stream, pool):
                violation("honest-oom", "the request failed, and then succeeded as it was")
            self.cuda.empty_cache()
            if self.request(size, stream, pool):
                violation("honest-oom", "the request failed, and succeeded after empty_cache()")
        if not block and not self.live and size <= self.capacity:
            violation(
                "honest-oom", "the request failed with nothing live, on a device that holds it"
            )
        return block

    def free(self, name: str) -> None:
        block = self.live.pop(name, None)
        if block and self.subject:
            on = c_void_p(block.stream.cuda_stream)
            self.subject.vmmref_subject_free(c_void_p(block.address), c_size_t(block.size), 0, on)

    def step(self, words: list[str], tag: int, freed_later: bool) -> None:
        verb = words[0]
        options = dict(word.split("=") for word in words if "=" in word)
        stream = self.streams[int(options.get("stream", 0))]
        if self.capture and verb != "use":
            stream = self.cuda.current_stream()
        if options.keys() - {"stream", "pool"}:
            sys.exit(f"cannot run this here: {' '.join(words)!r}")
        if verb == "alloc":
            if block := self.alloc(size_of(words[2]), stream, options.get("pool")):
                block.tag = tag
                self.live[words[1]] = block
                self.write(block, stream, freed_later and not self.capture)
        elif verb == "probe":
            self.step(["alloc", "probe", *words[1:]], tag, freed_later=True)
            self.free("probe")
        elif verb == "use":
            block = self.live[words[1]]
            block.tensor.record_stream(stream)
            self.write(block, stream, freed_later)
        elif verb == "free":
            self.free(words[1])
        elif verb in ("finish", "sync"):
            stream.synchronize()
        elif verb == "trim":
            try:
                self.cuda.empty_cache()
            except RuntimeError as error:
                self.judge(error)
                self.is_armed = False
        elif verb == "fail":
            self.is_armed = True
        elif verb == "release-pool":
            self.pools.pop(words[1], None)
        else:
            self.further_step(words)

    def further_step(self, words: list[str]) -> None:
        verb = words[0]
        if verb == "enter-pool":
            if words[1] not in self.pools:
                self.pools[words[1]] = self.cuda.MemPool()
            self.scopes.append(self.cuda.use_mem_pool(self.pools[words[1]]))
            self.scopes[-1].__enter__()
        elif verb == "lend-pool":
            self.pools[words[1]] = self.cuda.MemPool(use_on_oom=True)
        elif verb == "leave-pool":
            self.scopes.pop().__exit__(None, None, None)
        elif verb == "capture":
            self.graphs[words[1]] = self.cuda.CUDAGraph()
            self.capture = self.cuda.graph(self.graphs[words[1]], stream=self.streams[1])
            self.capture.__enter__()
        elif verb == "end-capture":
            if "fails" in words:
                self.driver.cuCtxSynchronize()
            try:
                self.capture.__exit__(None, None, None)
            except RuntimeError as error:
                print(f"  {error!s:.70}", flush=True)
            self.capture = None
            self.cuda.set_stream(self.streams[0])
        elif verb == "release-graph":
            del self.graphs[words[1]]
        elif verb == "configure":
            try:
                self.torch._C._accelerator_setAllocatorSettings(words[1])
            except RuntimeError as error:
                self.judge(error)
        else:
            sys.exit(f"cannot run this here: {' '.join(words)!r}")

    def check_contents(self) -> None:
        """Only writes to blocks that are freed are late, so a wrong byte is an earlier owner's."""
        self.cuda.synchronize()
        for name, block in self.live.items():
            data = ctypes.create_string_buffer(block.size)
            self.driver.cuMemcpyDtoH_v2(data, c_uint64(block.address), c_size_t(block.size))
            if wrong := block.size - data.raw.count(block.tag):
                violation("ordered", f"{wrong} bytes of {name} were overwritten")

    def run(self, operations: list[list[str]]) -> None:
        threads: dict[str, ThreadPoolExecutor] = {}
        current = "0"
        for index, words in enumerate(operations):
            print(" ".join(words), flush=True)
            step = (words, index % 255 + 1, ["free", *words[1:2]] in operations[index:])
            if words[0] == "thread" and len(words) == 2:
                current = words[1]
            elif current == "0":
                self.step(*step)
            else:
                threads.setdefault(current, ThreadPoolExecutor(1)).submit(self.step, *step).result()
        if self.capture:
            self.further_step(["end-capture"])
        while self.scopes:
            self.further_step(["leave-pool"])
        self.check_contents()
        print("(freeing everything)", flush=True)
        for name in list(self.live):
            self.free(name)
        self.graphs.clear()
        self.pools.clear()
        self.cuda.empty_cache()
        if reserved := self.cuda.memory_reserved():
            violation("no-leak", f"{reserved} bytes stay reserved")


def address_space() -> int:
    return int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGESIZE")


def main(path: str, library: str | None = None) -> None:
    lines = [line.partition("#")[0].split() for line in Path(path).read_text().splitlines()]
    settings = {"vmmref-program": "", "capacity": "80GiB", "config": ""}
    settings |= dict.fromkeys(("driver", "limits", "claims", "expect"), "")
    settings |= {line[0]: "".join(line[1:]) for line in lines if line and line[0] in settings}
    operations: list[list[str]] = []
    for line in lines:
        if line[:1] == ["repeat"]:
            last = int(line[2].removeprefix("last=")) if line[2:] else 1
            operations += operations[-last:] * int(line[1])
        elif line and line[0] not in settings:
            operations.append(line)
    faults = [f"--fail={line[1]}:{line[2]}" for line in operations if line[0] == "fail"]
    if faults and "VMMREF_RUN_DRIVER" not in os.environ:
        command = [os.environ.get("VMMREF", "vmmref"), "run", "--driver=cuda", *faults]
        os.execvp(command[0], [*command, "--", sys.executable, *sys.argv])
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "" if library else settings["config"]
    device = Device(library)
    print(f"{device.cuda.get_device_name()}, PyTorch {device.torch.__version__}")
    if device.subject and device.subject.vmmref_subject_init(settings["config"].encode()):
        sys.exit(2)
    device.shrink_to(size_of(settings["capacity"]))
    if settings["driver"]:
        # PyTorch reserves in proportion to the whole device, which ballast does not shrink.
        scale = device.cuda.mem_get_info()[1] / size_of(settings["capacity"])
        budget = size_of(settings["driver"].removeprefix("addresses=")) * scale
        device.limit_addresses_to(int(budget) >> 30 << 30)
    sizes = []
    for _ in range(3):
        device.run(operations)
        sizes.append(address_space())
    if (growth := min(sizes[1] - sizes[0], sizes[2] - sizes[1])) > 1024 * MIB:
        violation("no-leak", f"each run keeps {growth // MIB} MiB more of addresses")
    print("no violation")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
