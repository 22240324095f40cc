"""snapshot_on_oom, against a stand-in for the few parts of PyTorch that it uses."""

import logging
import os
import pickle
import sys
import tempfile
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from vmmref import snapshot_on_oom


class OutOfMemoryError(RuntimeError):
    pass


class FakeTorch:
    def __init__(self):
        self.observers = []
        self.history = None
        self.state = "at the start"
        self.backend = "native"
        self._C = SimpleNamespace(
            _cuda_attach_out_of_memory_observer=self.observers.append,
            _cuda_isHistoryEnabled=lambda: self.history is not None,
        )
        self.cuda = SimpleNamespace(
            init=lambda: None,
            get_allocator_backend=lambda: self.backend,
            OutOfMemoryError=OutOfMemoryError,
            memory=SimpleNamespace(
                _record_memory_history=self.record, _snapshot=lambda: self.state
            ),
        )

    def record(self, enabled="all", **settings):
        self.history = settings if enabled else None

    def run_out(self, state="at the OOM"):
        self.state = state
        for observer in self.observers:
            observer(0, 1, 2, 3)
        self.state = "unwound"
        raise OutOfMemoryError


class Oom(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.path = self.folder / "oom.pickle"
        self.torch = FakeTorch()
        for patch in (
            mock.patch.dict(sys.modules, torch=self.torch),
            mock.patch.object(logging, "lastResort", logging.NullHandler()),
        ):
            patch.start()
            self.addCleanup(patch.stop)

    def caught_oom(self, *state):
        self.assertRaises(OutOfMemoryError, self.torch.run_out, *state)

    def content(self):
        self.assertEqual(list(self.folder.iterdir()), [self.path])
        return pickle.loads(self.path.read_bytes())

    def test_the_snapshot_is_from_before_the_unwinding(self):
        with self.assertRaises(OutOfMemoryError), snapshot_on_oom(self.path) as snapshot:
            self.torch.run_out()
        self.assertEqual((self.content(), snapshot.saved), ("at the OOM", True))

    def test_the_last_oom_is_saved_even_if_caught(self):
        with snapshot_on_oom(self.path):
            self.caught_oom("first")
            self.caught_oom("second")
        self.assertEqual(self.content(), "second")

    def test_nothing_is_written_without_an_oom_or_after_the_block(self):
        with self.assertRaises(KeyError), snapshot_on_oom(self.path) as snapshot:
            raise KeyError
        self.caught_oom()
        self.assertEqual((list(self.folder.iterdir()), snapshot.saved), ([], False))

    def test_history_lasts_as_long_as_the_outermost_block(self):
        with snapshot_on_oom(self.path, max_entries=7):
            with snapshot_on_oom(self.path):
                pass
            self.assertEqual(self.torch.history["max_entries"], 7)
        self.assertIsNone(self.torch.history)
        self.assertEqual(len(self.torch.observers), 1)

    def test_the_callers_own_recording_is_left_alone(self):
        self.torch.record(max_entries=3)
        with snapshot_on_oom(self.path):
            pass
        self.assertEqual(self.torch.history, {"max_entries": 3})

    def test_a_failed_write_keeps_the_old_file_and_the_oom(self):
        with snapshot_on_oom(self.path), self.assertLogs("vmmref", "ERROR"):
            self.caught_oom("first")
            self.caught_oom([bytes(1 << 20), lambda: "cannot be pickled"])
        self.assertEqual(self.content(), "first")

    def test_without_observers_it_saves_as_the_exception_leaves(self):
        del self.torch._C._cuda_attach_out_of_memory_observer
        with self.assertRaises(OutOfMemoryError), snapshot_on_oom(self.path):
            self.torch.run_out()
        self.assertEqual(self.content(), "unwound")

    def test_a_change_of_folder_does_not_move_the_file(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        with snapshot_on_oom(), tempfile.TemporaryDirectory() as other:
            os.chdir(other)
            self.caught_oom()
        self.assertEqual(self.content(), "at the OOM")

    def test_what_cannot_work_is_refused_on_entry(self):
        with self.assertRaisesRegex(FileNotFoundError, "absent/oom.pickle"):
            snapshot_on_oom(self.folder / "absent" / "oom.pickle").__enter__()
        with self.assertRaisesRegex(OSError, "not a regular file"):
            snapshot_on_oom(self.folder).__enter__()
        self.torch.backend = "pluggable"
        with self.assertRaisesRegex(RuntimeError, "pluggable"):
            snapshot_on_oom(self.path).__enter__()
        self.assertIsNone(self.torch.history)
