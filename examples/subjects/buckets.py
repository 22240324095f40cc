"""A small caching allocator in Python: `vmmref check python:examples/subjects/buckets.py`.

Each block comes from cuMemAlloc. A freed one waits for a request of its size on its stream.
"""

import ctypes
from collections import Counter, defaultdict

cuda = ctypes.CDLL("libcuda.so.1")
OUT_OF_MEMORY = 2
UNIT = 512

cached: defaultdict[tuple[int, int, int], list[int]] = defaultdict(list)
allocated: Counter[int] = Counter()
reserved: Counter[int] = Counter()


def rounded(size: int) -> int:
    return -(-size // UNIT) * UNIT


def grow(size: int, device: int) -> int | None:
    pointer = ctypes.c_uint64()
    code = cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size))
    if code == OUT_OF_MEMORY:
        return None
    if code:
        raise RuntimeError(f"cuMemAlloc failed with {code}")
    reserved[device] += size
    return pointer.value


def alloc(size: int, device: int, stream: int) -> int | None:
    size = rounded(size)
    if not 0 < size < 1 << 64:
        return None
    bucket = cached[device, stream, size]
    pointer = bucket.pop() if bucket else grow(size, device)
    if pointer is None:
        trim(device)
        pointer = grow(size, device)
    if pointer is not None:
        allocated[device] += size
    return pointer


def free(pointer: int, size: int, device: int, stream: int) -> None:
    allocated[device] -= rounded(size)
    cached[device, stream, rounded(size)].append(pointer)


def trim(device: int) -> None:
    for (owner, _, size), bucket in cached.items():
        # cuMemFree waits for the device. A block that it refuses stays in the cache.
        while owner == device and bucket and not cuda.cuMemFree_v2(ctypes.c_uint64(bucket[-1])):
            bucket.pop()
            reserved[device] -= size


def stats(device: int) -> tuple[int, int]:
    return allocated[device], reserved[device]
