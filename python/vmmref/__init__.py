"""vmmref: a reference allocator for CUDA virtual memory, and an oracle for other allocators."""

from importlib import metadata

from vmmref._command import CommandError
from vmmref._oom import OomSnapshot, snapshot_on_oom
from vmmref._reports import check, explain, replay
from vmmref.torch_allocator import use_allocator

__all__ = [
    "CommandError",
    "OomSnapshot",
    "check",
    "explain",
    "replay",
    "snapshot_on_oom",
    "use_allocator",
]

try:
    __version__ = metadata.version("vmmref")
except metadata.PackageNotFoundError:  # Imported from a checkout.
    __version__ = "unknown"
