"""The plug-in inside PyTorch: on a GPU, or else on the stand-ins, where no kernel runs."""

import importlib.util
import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

from command import has_gpu

HERE = Path(__file__).resolve().parent
needs_gpu = unittest.skipUnless(has_gpu(), "needs a GPU")


@unittest.skipUnless(importlib.util.find_spec("torch"), "needs PyTorch")
class Torch(unittest.TestCase):
    def scenario(self, name):
        path = [str(HERE.parents[1] / "python"), *os.environ.get("PYTHONPATH", "").split(":")]
        stand_ins = (
            [] if has_gpu() else [os.environ["VMMREF"], "run", "--json", "--devices=2", "--"]
        )
        done = subprocess.run(
            [*stand_ins, sys.executable, "-B", HERE / "scenarios.py", name],
            env={**os.environ, "PYTHONPATH": ":".join(filter(None, path))},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        report = json.loads(done.stdout) if stand_ins else {"exit_status": done.returncode}
        if report["exit_status"] == 77:
            self.skipTest("needs two GPUs with peer access")
        self.assertEqual((report["exit_status"], report.get("signal") or 0), (0, 0), done.stderr)
        self.assertEqual(report.get("races", []), [])
        self.assertNotRegex(str(report.get("misuse")), "not exist|different devices")
        self.assertNotRegex(done.stderr, "vmmref: (?!a limit of the stand-ins)|vmmref lacks")
        return done.stdout + done.stderr

    def test_what_is_not_supported_says_so_by_name(self):
        self.scenario("unsupported")

    def test_active_bytes_wait_for_streams_and_leave_out_a_graphs_free_blocks(self):
        self.scenario("active_bytes")

    def test_the_profiler_and_observers_hear_of_blocks_and_ooms(self):
        self.scenario("profiler_and_observers")

    def test_cpp_code_may_ask_for_room_and_destroy_its_stream(self):
        self.scenario("calls_from_cpp")

    @needs_gpu
    def test_cudnn_may_try_its_algorithms(self):
        self.scenario("cudnn_benchmark")

    def test_memory_can_be_exported_and_reached_by_rdma(self):
        self.scenario("memory_for_nccl")

    def test_a_block_on_another_devices_stream_waits_and_is_then_reused(self):
        self.scenario("stream_of_another_device")

    def test_a_failed_capture_releases_a_shared_pool_once(self):
        self.scenario("failed_captures_share_a_pool")

    def test_wrong_settings_and_calls_are_refused(self):
        self.scenario("misuse")

    def test_statistics_and_empty_cache_work(self):
        self.scenario("statistics")

    def test_an_oom_is_pytorchs_error_with_our_report(self):
        self.scenario("out_of_memory")

    @needs_gpu
    def test_a_full_device_is_an_oom_and_its_holes_are_remapped(self):
        self.scenario("full_device")

    def test_a_thread_needs_no_context(self):
        self.scenario("thread_without_a_context")

    def test_an_external_stream_may_be_destroyed(self):
        self.scenario("destroyed_stream")

    def test_devices_reach_each_others_memory(self):
        self.scenario("peers")

    @needs_gpu
    def test_record_stream_prevents_a_real_race(self):
        self.scenario("record_stream")

    @needs_gpu
    def test_a_graph_keeps_its_freed_blocks(self):
        self.scenario("graph_keeps_its_memory")

    @needs_gpu
    def test_graphed_training_equals_eager(self):
        self.scenario("graphed_training")

    @needs_gpu
    def test_another_thread_does_not_spoil_a_capture(self):
        self.scenario("work_beside_a_capture")

    @needs_gpu
    def test_a_capture_survives_an_oom(self):
        self.scenario("out_of_memory_in_a_capture")

    def test_a_failed_capture_keeps_nothing(self):
        self.scenario("failed_capture")

    def test_a_capture_begun_outside_pytorch_is_refused(self):
        self.scenario("foreign_capture")

    def test_exit_with_live_tensors_is_clean(self):
        self.assertIn("Reserved = 2, Allocated = 2", self.scenario("exit_with_live_tensors"))
