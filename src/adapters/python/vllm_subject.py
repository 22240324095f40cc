"""vLLM's cumem_allocator as a subject: the extension that PyTorch calls for each segment.

The two callbacks do what CuMemAllocator's do. vLLM itself is not imported, as that wants a GPU.
"""

import ctypes
import importlib.util
from ctypes import c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

driver = ctypes.CDLL("libcuda.so.1")
handles: dict[int, tuple[int, ...]] = {}
asleep: set[int] = set()


def load_extension() -> tuple[Any, ctypes.CDLL]:
    package = importlib.util.find_spec("vllm")
    if not package or not package.origin:
        raise ImportError("this Python has no vllm")
    for path in Path(package.origin).parent.glob("cumem_allocator*.so"):
        spec = importlib.util.spec_from_file_location("cumem_allocator", path)
        if spec:
            return importlib.util.module_from_spec(spec), ctypes.CDLL(str(path))
    raise ImportError("this vLLM was built without cumem_allocator, as those for CPUs are")


def remember(handle: tuple[int, ...]) -> None:
    handles[handle[2]] = handle
    asleep.discard(handle[2])


def forget(pointer: int) -> tuple[int, ...]:
    handle = handles.pop(pointer)
    asleep.discard(pointer)
    if code := driver.cuCtxSynchronize():
        raise RuntimeError(f"CUDA error {code}")
    return handle


extension, library = load_extension()
extension.init_module(remember, forget)
library.my_malloc.restype = c_void_p
library.my_malloc.argtypes = (c_size_t, c_int, c_void_p)
library.my_free.argtypes = (c_void_p, c_size_t, c_int, c_void_p)


def limits() -> str:
    """PyTorch never asks for an empty segment."""
    return "no-zero-size"


def segment_for(size: int) -> int:
    """PyTorch asks for multiples of 2 MiB. A size that has none goes on as it is."""
    whole = -(-size >> 21) << 21
    return whole if whole < 1 << 64 else size


def alloc(size: int, device: int, stream: int) -> int | None:
    pointer: int | None = library.my_malloc(segment_for(size), device, stream)
    return pointer


def free(pointer: int, size: int, device: int, stream: int) -> None:
    library.my_free(pointer, segment_for(size), device, stream)


def sleep(device: int) -> None:
    """CuMemAllocator.sleep, for blocks whose contents are discarded."""
    for pointer, handle in handles.items():
        if handle[0] == device and pointer not in asleep:
            asleep.add(pointer)
            extension.python_unmap_and_release(*handle)


def wake(device: int) -> None:
    for pointer, handle in handles.items():
        if handle[0] == device and pointer in asleep:
            extension.python_create_and_map(*handle)
            asleep.remove(pointer)


def trim(device: int) -> None:
    """It has no cache."""


def stats(device: int) -> tuple[int, int]:
    used = sum(handle[1] for handle in handles.values() if handle[0] == device)
    return used, used - sum(handles[each][1] for each in asleep if handles[each][0] == device)
