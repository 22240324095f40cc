"""vmmref as PyTorch's CUDA allocator. docs/pytorch.md has the limits.

from vmmref.torch_allocator import use_allocator

use_allocator()  # before anything uses the GPU
"""

import ctypes
import functools
import importlib
import operator
import os
import warnings
from contextlib import suppress
from typing import Any

from vmmref._paths import support_folder

__all__ = ["use_allocator"]

# The pluggable allocator's setters, and the library's function for each.
_HOOKS = {
    "set_record_stream_fn": "vmmref_torch_record_stream",
    "set_reset_fn": "vmmref_torch_empty_cache",
    "set_memory_fraction_fn": "vmmref_torch_set_memory_fraction",
    "set_begin_allocate_to_pool": "vmmref_torch_begin_capture",
    "set_end_allocate_to_pool_fn": "vmmref_torch_end_capture",
    "set_release_pool": "vmmref_torch_release_pool",
}
# vmmref_torch_figures gives each gauge's current and peak value, and then the counters.
_GAUGES = ("requested_bytes", "allocated_bytes", "active_bytes", "reserved_bytes")
_COUNTERS = ("num_growths", "num_remaps", "remapped_bytes", "num_alloc_retries", "num_ooms")
# What would otherwise do nothing, or fail with a message that names no feature: the module and the
# name of each function, and what to call the feature.
_UNSUPPORTED = (
    ("_C", "_cuda_cudaCachingAllocator_enable", "caching_allocator_enable"),
    ("_C", "_cuda_cudaCachingAllocator_set_allocator_settings", "PyTorch's allocator settings"),
    ("_C", "_accelerator_setAllocatorSettings", "PyTorch's allocator settings"),
    ("_C", "_accelerator_resetAccumulatedStats", "reset_accumulated_memory_stats"),
    ("_C", "_cuda_resetAccumulatedMemoryStats", "reset_accumulated_memory_stats"),
    ("_C", "_cuda_memorySnapshot", "memory snapshots"),
    ("cuda", "memory_summary", "memory_summary"),
    ("cuda.memory", "memory_summary", "memory_summary"),
    ("cuda.MemPool", "__init__", "MemPool"),
)


def use_allocator(config: str | None = None) -> None:
    """Makes vmmref the allocator of PyTorch's CUDA tensors, for the rest of the process.

    `config` is a string of settings such as "segment_size_mb:32"; the default is
    $VMMREF_ALLOC_CONF. Raises ValueError for a wrong setting, FileNotFoundError if the library is
    missing, and RuntimeError if PyTorch has no CUDA or already has an allocator in use.
    """
    torch: Any = importlib.import_module("torch")
    if torch.version.cuda is None:
        raise RuntimeError(f"vmmref needs a CUDA build of PyTorch, not {torch.__version__}")
    if torch.cuda.is_initialized() or torch.cuda.get_allocator_backend() == "pluggable":
        raise RuntimeError("call use_allocator() once, before anything uses the GPU")
    path = support_folder() / "libvmmref_torch.so"
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing; set VMMREF_HOME to vmmref's build folder")

    library = ctypes.CDLL(str(path))
    library.vmmref_torch_configure.restype = ctypes.c_char_p
    if error := library.vmmref_torch_configure(None if config is None else config.encode()):
        raise ValueError(f"vmmref: {error.decode(errors='replace')}")
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        str(path), "vmmref_torch_alloc", "vmmref_torch_free"
    )
    for setter, name in _HOOKS.items():
        getattr(allocator.allocator(), setter)(ctypes.cast(library[name], ctypes.c_void_p).value)
    torch.cuda.memory.change_current_allocator(allocator)
    library.vmmref_torch_connect.restype = ctypes.c_char_p
    if missing := library.vmmref_torch_connect().decode():
        warnings.warn(f"with PyTorch {torch.__version__}, vmmref lacks: {missing}", stacklevel=2)
    for variable in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"):
        if os.environ.get(variable):
            warnings.warn(f"vmmref reads VMMREF_ALLOC_CONF, and not {variable}", stacklevel=2)
    _refuse_the_unsupported(torch)
    _serve_statistics(torch, library)
    _watch_failed_captures(torch, library)
    _watch_external_streams(torch, library)


def _refuse_the_unsupported(torch: Any) -> None:
    def refusal(feature: str) -> Any:
        def refuse(*_arguments: Any, **_options: Any) -> None:
            raise NotImplementedError(f"vmmref's allocator does not support {feature}")

        return refuse

    for path, name, feature in _UNSUPPORTED:
        with suppress(AttributeError):
            getattr(owner := operator.attrgetter(path)(torch), name)
            setattr(owner, name, refusal(feature))


def _serve_statistics(torch: Any, library: ctypes.CDLL) -> None:
    """The pluggable interface has no statistics, and PyTorch's functions for them would raise."""

    def stats(device: int) -> dict[str, Any]:
        buffer = (ctypes.c_uint64 * (2 * len(_GAUGES) + len(_COUNTERS)))()
        library.vmmref_torch_figures(device, buffer)
        figures = iter(buffer[:])
        gauges = {
            key: {"all": {"current": next(figures), "peak": next(figures)}} for key in _GAUGES
        }
        return {**gauges, **dict(zip(_COUNTERS, figures, strict=True))}

    def reset_peaks(device: int) -> None:
        library.vmmref_torch_reset_peaks(device)

    torch._C._cuda_memoryStats = torch._C._accelerator_getDeviceStats = stats
    torch._C._cuda_resetPeakMemoryStats = torch._C._accelerator_resetPeakStats = reset_peaks
    # torch.accelerator would go on asking the allocator that was replaced.
    torch._C._accelerator_isAllocatorInitialized = torch.cuda.is_initialized
    torch._C._accelerator_emptyCache = torch.cuda.empty_cache


def _watch_failed_captures(torch: Any, library: ctypes.CDLL) -> None:
    """PyTorch may never report the end of a failed capture, and frees are withheld until then."""
    begin, end = torch.cuda.CUDAGraph.capture_begin, torch.cuda.CUDAGraph.capture_end

    @functools.wraps(begin)
    def capture_begin(graph: Any, *arguments: Any, **options: Any) -> None:
        graph._vmmref_stream = torch.cuda.current_stream()
        begin(graph, *arguments, **options)

    @functools.wraps(end)
    def capture_end(graph: Any) -> None:
        try:
            end(graph)
        except RuntimeError:
            # On the wrong stream it fails too, and then the capture goes on.
            with torch.cuda.stream(getattr(graph, "_vmmref_stream", None)):
                if not torch.cuda.is_current_stream_capturing():
                    library.vmmref_torch_abandon_captures()
            raise

    torch.cuda.CUDAGraph.capture_begin = capture_begin
    torch.cuda.CUDAGraph.capture_end = capture_end


def _watch_external_streams(torch: Any, library: ctypes.CDLL) -> None:
    """PyTorch never destroys its own streams, but the owner of an external one may."""

    def watched(original: Any) -> Any:
        @functools.wraps(original)
        def make(*arguments: Any, **options: Any) -> Any:
            stream = original(*arguments, **options)
            library.vmmref_torch_distrust_stream(ctypes.c_void_p(stream.cuda_stream))
            return stream

        return make

    torch.cuda.ExternalStream.__new__ = staticmethod(watched(torch.cuda.ExternalStream.__new__))
    if hasattr(torch.cuda, "get_stream_from_external"):
        torch.cuda.get_stream_from_external = watched(torch.cuda.get_stream_from_external)
