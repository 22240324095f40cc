"""The plug-in inside PyTorch, on a GPU."""

import importlib.util
import os
import subprocess
import sys
import unittest
from pathlib import Path

from command import has_gpu

HERE = Path(__file__).resolve().parent


@unittest.skipUnless(importlib.util.find_spec("torch") and has_gpu(), "needs PyTorch and a GPU")
class Torch(unittest.TestCase):
    def scenario(self, name):
        path = [str(HERE.parents[1] / "python"), *os.environ.get("PYTHONPATH", "").split(":")]
        done = subprocess.run(
            [sys.executable, "-B", HERE / "scenarios.py", name],
            env={**os.environ, "PYTHONPATH": ":".join(filter(None, path))},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        if done.returncode == 77:
            self.skipTest("needs two GPUs with peer access")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("vmmref:", done.stderr)
        return done.stdout

    def test_wrong_settings_and_calls_are_refused(self):
        self.scenario("misuse")

    def test_statistics_and_empty_cache_work(self):
        self.scenario("statistics")

    def test_an_oom_is_pytorchs_error_with_our_report(self):
        self.scenario("out_of_memory")

    def test_a_full_device_is_an_oom_and_its_holes_are_remapped(self):
        self.scenario("full_device")

    def test_a_thread_needs_no_context(self):
        self.scenario("thread_without_a_context")

    def test_an_external_stream_may_be_destroyed(self):
        self.scenario("destroyed_stream")

    def test_devices_reach_each_others_memory(self):
        self.scenario("peers")

    def test_record_stream_prevents_a_real_race(self):
        self.scenario("record_stream")

    def test_a_graph_keeps_its_freed_blocks(self):
        self.scenario("graph_keeps_its_memory")

    def test_graphed_training_equals_eager(self):
        self.scenario("graphed_training")

    def test_another_thread_does_not_spoil_a_capture(self):
        self.scenario("work_beside_a_capture")

    def test_a_capture_survives_an_oom(self):
        self.scenario("out_of_memory_in_a_capture")

    def test_a_failed_capture_keeps_nothing(self):
        self.scenario("failed_capture")

    def test_a_capture_begun_outside_pytorch_is_refused(self):
        self.scenario("foreign_capture")

    def test_exit_with_live_tensors_is_clean(self):
        self.assertIn("Reserved = 2, Allocated = 2", self.scenario("exit_with_live_tensors"))
