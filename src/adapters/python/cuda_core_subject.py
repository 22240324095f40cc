"""cuda.core's VirtualMemoryResource as a subject, with one resource for each device."""

import importlib
from collections.abc import Callable
from typing import Any

core = importlib.import_module("cuda.core")

# The first call looks up every function of the driver, which each program would then repeat.
importlib.import_module("cuda.bindings.driver").cuInit(0)

resources: dict[int, Any] = {}
live: dict[int, Any] = {}
last_error = [""]


def stream_of(device: int, handle: int) -> Any:
    return core.Stream.from_handle(handle) if handle else core.Device(device).default_stream


def resource_of(device: int) -> Any:
    if device not in resources:
        core.Device(device).set_current()
        resources[device] = core.VirtualMemoryResource(device, core.VirtualMemoryResourceOptions())
    return resources[device]


def limits() -> str:
    return "no-zero-size"


def serve(request: Callable[[], Any]) -> int:
    try:
        buffer = request()
    except Exception as error:
        last_error[0] = str(error)
        raise
    live[int(buffer.handle)] = buffer
    return int(buffer.handle)


def alloc(size: int, device: int, stream: int) -> int:
    def request() -> Any:
        resource = resource_of(device)
        try:
            return resource.allocate(size, stream=stream_of(device, stream))
        except NotImplementedError:  # Before 1.0 it takes no stream.
            return resource.allocate(size)

    return serve(request)


def resize(pointer: int, old_size: int, size: int, device: int, stream: int) -> int:
    old = live[pointer]
    moved = serve(lambda: resource_of(device).modify_allocation(old, size))
    if moved != pointer:
        del live[pointer]
    # From 1.3 the old buffer stays open, as an alias of the new one.
    if old is not live[moved] and hasattr(core, "VirtualMemoryBuffer"):
        old.close(stream_of(device, stream))
    return moved


def was_oom() -> bool:
    return "OUT_OF_MEMORY" in last_error[0]


def free(pointer: int, size: int, device: int, stream: int) -> None:
    live.pop(pointer).close(stream_of(device, stream))


def trim(device: int) -> None:
    """It has no cache."""
