"""CuPy's memory pools as a subject. Settings: pool:default, or pool:async for MemoryAsyncPool."""

import importlib
from types import SimpleNamespace
from typing import Any

cuda = importlib.import_module("cupy.cuda")
POOLS = {"": "MemoryPool", "pool:default": "MemoryPool", "pool:async": "MemoryAsyncPool"}
state = SimpleNamespace(pool=None, ran_out=False)
live: dict[int, Any] = {}
# CuPy keeps a free list for each stream, and holds the stream only weakly.
streams: dict[tuple[int, int], Any] = {}


class Foreign:
    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def stream_of(device: int, handle: int) -> Any:
    if handle == 0:
        return cuda.Stream.null
    if (device, handle) not in streams:
        wrap = getattr(cuda.Stream, "from_external", None)
        streams[device, handle] = wrap(Foreign(handle)) if wrap else cuda.ExternalStream(handle)
    return streams[device, handle]


def init(config: str) -> None:
    if (name := POOLS.get(config.replace(" ", ""))) is None:
        raise ValueError("use pool:default or pool:async")
    state.pool = getattr(cuda, name)()


def alloc(size: int, device: int, stream: int) -> int:
    try:
        with stream_of(device, stream):
            block = state.pool.malloc(size)
    except Exception as error:
        state.ran_out = isinstance(error, MemoryError) or "MemoryAllocation" in str(error)
        raise
    live[block.ptr] = block
    return int(block.ptr)


def was_oom() -> bool:
    return bool(state.ran_out)


def free(pointer: int, size: int, device: int, stream: int) -> None:
    with stream_of(device, stream):
        del live[pointer]


def trim(device: int) -> None:
    with cuda.Device(device):
        state.pool.free_all_blocks()


def stats(device: int) -> tuple[int, int]:
    with cuda.Device(device):
        return state.pool.used_bytes(), state.pool.total_bytes()
