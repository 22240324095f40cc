"""Saves PyTorch's memory snapshot at the moment of an OOM."""

import functools
import importlib
import os
import pickle
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmmref._command import log


@dataclass(eq=False)
class OomSnapshot:
    path: Path
    #: Whether this block has written `path`.
    saved: bool = False


class _Watch:
    """One for the process, since PyTorch's observers cannot be detached."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.open: list[OomSnapshot] = []
        self.owns_history = False
        self.lock = threading.RLock()
        attach = getattr(torch._C, "_cuda_attach_out_of_memory_observer", None)
        self.observes = attach is not None
        if attach:
            attach(lambda *_figures: self.save(list(self.open)))

    def add(self, target: OomSnapshot, max_entries: int) -> None:
        with self.lock:
            # A recording that the caller began keeps its settings, and goes on afterwards.
            recording = getattr(self.torch._C, "_cuda_isHistoryEnabled", lambda: False)
            if not self.open and not recording():
                # C++ stacks would take many seconds to resolve.
                self.torch.cuda.memory._record_memory_history(
                    stacks="python", max_entries=max_entries
                )
                self.owns_history = True
            self.open.append(target)

    def remove(self, target: OomSnapshot) -> None:
        with self.lock:
            self.open.remove(target)
            if not self.open and self.owns_history:
                self.owns_history = False
                self.torch.cuda.memory._record_memory_history(enabled=None)

    def save(self, targets: list[OomSnapshot]) -> None:
        """Does not raise, for that would take the place of the OOM."""
        for target in targets:
            try:
                _write(target.path, self.torch.cuda.memory._snapshot())
            except Exception as error:
                log.error("vmmref could not save the snapshot of an OOM: %r", error)
            else:
                target.saved = True
                log.warning("vmmref saved the snapshot of an OOM in %r", str(target.path))


_watch_of = functools.cache(_Watch)


@contextmanager
def snapshot_on_oom(
    path: str | os.PathLike[str] = "oom.pickle", *, max_entries: int = 250_000
) -> Iterator[OomSnapshot]:
    """Records PyTorch's last `max_entries` allocator events, and saves a snapshot at each OOM.

    It is taken before the exception unwinds anything, on any thread, and whether or not the
    exception is caught. The file is replaced whole, so it shows the last OOM. Without an OOM it is
    left alone. Entering initialises CUDA, and raises OSError if `path` cannot be written.
    """
    target = OomSnapshot(Path(path).resolve())
    _require_writable(target.path)
    torch: Any = importlib.import_module("torch")
    torch.cuda.init()
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        raise RuntimeError(f"only PyTorch's native allocator has snapshots, not the {backend} one")
    watch = _watch_of(torch)
    watch.add(target, max_entries)
    try:
        yield target
    except torch.cuda.OutOfMemoryError:
        if not (watch.observes and target.saved):
            watch.save([target])
        raise
    finally:
        watch.remove(target)


def _beside(path: Path) -> Path:
    return path.with_name(f".vmmref-{os.urandom(8).hex()}")


def _require_writable(path: Path) -> None:
    """Now, and not hours later at the OOM."""
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{str(path)!r} is not a regular file")
    trial = _beside(path)
    try:
        trial.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    trial.unlink()


def _write(path: Path, snapshot: object) -> None:
    partial = _beside(path)
    try:
        with partial.open("xb") as file:
            pickle.dump(snapshot, file)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
