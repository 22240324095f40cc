import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from command import ROOT, CommandTest

BUILD = Path(os.environ["VMMREF"]).resolve().parent
SCENARIOS = BUILD / "tests" / "shim" / "shim_scenarios"
ANSWERS = BUILD / "tests" / "shim" / "shim_answers"
MIB = 1 << 20
# Copies from pageable memory, perhaps waits, and then reads the bytes on a non-blocking stream.
UPLOAD = """
import sys
from ctypes import CDLL, byref, c_size_t, c_uint64
cuda, size = CDLL("libcuda.so.1"), c_size_t(8)
context, stream, block, word = (c_uint64() for _ in range(4))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuStreamCreate(byref(stream), 1)
cuda.cuMemAlloc_v2(byref(block), size)
cuda.cuMemcpyHtoD_v2(block, byref(word), size)
if "wait" in sys.argv: cuda.cuStreamSynchronize(None)
cuda.cuMemcpyDtoHAsync_v2(byref(word), block, size, stream)
cuda.cuStreamDestroy_v2(stream)
cuda.cuMemFree_v2(block)
"""


class Run(CommandTest):
    def steps(self, steps, *flags, status=0):
        """What the steps printed, and the report as text."""
        out, err = self.vmmref("run", *flags, "--", SCENARIOS, *steps.split(), status=status)
        return [int(line) for line in out.split()], err

    def report(self, steps, *flags, status=0):
        arguments = ["run", "--json", *flags, "--", SCENARIOS, *steps.split()]
        return json.loads(self.vmmref(*arguments, status=status)[0])

    def test_a_clean_program_passes_and_is_told_that_kernels_do_not_run(self):
        results, text = self.steps("alloc launch launch free threads")
        self.assertEqual(results, [0, 0, 0, 0])
        self.assertIn("No misuse, race or leak.", text)
        self.assertIn("2 launches did not run", text)

    def test_a_leak_names_its_size_and_device(self):
        report = self.report("second-device alloc", "--devices", 2, status=1)
        leaks = [(leak["device"], leak["memory_bytes"]) for leak in report["leaks"]]
        self.assertEqual(leaks, [(1, 3 * MIB)])
        self.assertIn("leak: 3.00 MiB of memory on device 0", self.steps("alloc", status=1)[1])

    def test_what_a_static_destructor_or_a_reset_frees_is_no_leak(self):
        self.assertEqual(self.steps("alloc free-at-exit")[0], [0, 0])
        self.assertEqual(self.steps("alloc reset alloc free")[0], [0, 0, 0, 0])

    def test_misuse_is_counted_and_outlives_a_killed_process(self):
        report = self.report("alloc free free free kill", status=1)
        self.assertEqual(report["signal"], signal.SIGKILL)
        self.assertEqual([entry["count"] for entry in report["misuse"]], [2])
        self.assertIn("misuse: cuMemFree", self.steps("alloc free free", status=1)[1])

    def test_a_race_fails_the_run(self):
        self.assertEqual(len(self.report("alloc race free", status=1)["races"]), 1)

    def test_capacity_and_devices_reach_the_program(self):
        flags = ["--capacity", "6MiB", "--devices", 3]
        results, _ = self.steps("describe alloc free-at-exit alloc", *flags)
        self.assertEqual(results, [0, 0, 3, 6 * MIB, 0, 2, 0])

    def test_faults_fire_once_or_from_then_on(self):
        steps = "alloc free " * 3
        self.assertEqual(self.steps(steps, "--fail", "cudaMalloc:2")[0][::2], [0, 2, 0])
        results, text = self.steps(steps, "--fail", "cuMemAlloc_v2:2+", "--fail", "cuMemMap:1")
        self.assertEqual(results[::2], [0, 2, 2])
        self.assertIn("never fired: --fail cuMemMap:1\n", text)
        self.assertEqual(text.count("never fired"), 1)

    def test_what_is_not_modelled_is_our_limit_and_no_finding(self):
        results, text = self.steps("alloc free graph")
        self.assertEqual(results, [0, 0, 801])
        self.assertIn("No misuse, race or leak in what is modelled.", text)
        self.assertIn("not modelled (our limit): cudaGraphExecUpdate", text)

    def test_host_functions_run_in_order_and_before_a_wait_returns(self):
        self.assertEqual(self.steps("alloc free host-functions")[0], [0, 0, 0, 0, 0, 12])

    def test_nvml_knows_the_mocks_devices(self):
        script = """if True:
            import ctypes
            nvml, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint()
            handle = ctypes.byref(ctypes.c_void_p())
            print(nvml.nvmlInit_v2(), nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)), count.value)
            for bus in b"0000:03:00.0", b"0000:04:00.0":
                print(nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, handle))
        """
        out, _ = self.vmmref("run", "--devices", 3, "--", sys.executable, "-c", script, status=2)
        self.assertEqual(out.split(), ["0", "0", "3", "0", "2"])

    def test_a_run_that_checked_nothing_does_not_pass(self):
        for steps in ("", "describe", "export-table", "graph", "launch"):
            with self.subTest(steps):
                self.assertIn("Nothing was checked", self.steps(steps, status=2)[1])
                report = self.report(steps, status=2)
                self.assertEqual((report["passed"], report["judged"]), (False, []))
                left_out = [entry["what"] for entry in report["skipped"]]
                self.assertEqual(left_out[:3], ["misuse", "races", "leaks"])

    def test_the_report_says_what_was_judged_and_what_was_not(self):
        steps, flags = "alloc launch graph free", ("--fail", "cuMemMap:1")
        report = self.report(steps, *flags)
        self.assertEqual((report["passed"], report["judged"]), (True, ["misuse", "races", "leaks"]))
        self.assertEqual(
            [entry["what"] for entry in report["skipped"]],
            ["cudaGraphExecUpdate", "--fail cuMemMap:1", "kernels"],
        )
        line = f"judged: misuse, races, leaks, in {report['judged_calls']} calls"
        self.assertIn(line, self.steps(steps, *flags)[1])

    def test_what_a_reset_frees_is_listed_as_excused(self):
        self.assertEqual(self.report("alloc free reset")["excused"], [])
        block = "a block that was left to the end of its context"
        self.assertEqual(
            self.report("alloc alloc reset")["excused"], [{"message": block, "count": 2}]
        )
        self.assertIn(f"excused: {block}\n", self.steps("alloc reset")[1])

    def test_a_run_passes_only_if_a_process_that_it_judged_has_ended(self):
        # The worker lives until `run`, the shell's parent, has gone.
        worker = (
            "import ctypes, os, sys, time\n"
            "ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1))\n"
            "print(flush=True)\n"
            "while os.path.exists('/proc/' + sys.argv[1]): time.sleep(0.01)"
        )
        script = '("$1" -c "$2" $PPID 2>/dev/null &) | head -1; "$3" $4'
        command = ["--", "sh", "-c", script, "sh", sys.executable, worker, SCENARIOS]
        self.assertIn(
            "Too little was checked", self.vmmref("run", *command, "describe", status=2)[1]
        )
        report = json.loads(self.vmmref("run", "--json", *command, "describe", status=2)[0])
        self.assertEqual((report["passed"], report["judged"]), (False, ["misuse", "races"]))
        self.assertEqual(report["skipped"], [{"what": "leaks", "why": "1 process still running"}])
        self.assertIn(
            "No misuse, race or leak so far.", self.vmmref("run", *command, "alloc free")[1]
        )

    def test_each_process_has_its_own_device_and_cuda_does_not_survive_a_fork(self):
        report = self.report("fork alloc", status=1)
        self.assertEqual((report["processes"], len(report["leaks"])), (2, 2))
        self.assertEqual(self.steps("alloc fork free")[0], [0, 3, 0])

    def test_words_reach_the_command_as_they_are(self):
        words = ["[a,b]", "", "$(touch x)", "--", "--json", "*"]
        out, err = self.vmmref("run", "--", "printf", "%s\\n", *words, status=2)
        self.assertEqual(out.splitlines(), words)
        self.assertIn("Nothing was checked", err)

    def test_a_failing_command_fails_the_run(self):
        self.assertIn("exited with status 1", self.vmmref("run", "--", "false", status=1)[1])

    def test_a_terminated_run_ends_its_command_and_still_reports(self):
        script = "kill -TERM $PPID; exec sleep 60"
        _, err = self.vmmref("run", "--", "sh", "-c", script, status=1)
        self.assertIn("killed by signal 15", err)

    def test_bad_usage_names_its_cause(self):
        for arguments, cause in [
            ([], "after --"),
            (["true"], "after --"),
            (["--", "./missing"], "No such file"),
            (["--fail", "cudaMalloc", "--", "true"], "CALL:K"),
            (["--fail", "cudaMalloc:0", "--", "true"], "counted from 1"),
            (["--fail", "cuMemCraete:1", "--", "true"], "cuMemCreate"),
            (["--capacity", "much", "--", "true"], "not a size"),
            (["--devices", "0", "--", "true"], "--devices"),
            (["--driver", "cuda", "--devices", "2", "--", "true"], "CUDA_VISIBLE_DEVICES"),
            (["--sweep", "--fail", "any:1", "--", "true"], "excludes"),
            (["--seconds", "1", "--", "true"], "requires --sweep"),
            (["--sweep", "--seconds", "-1", "--", "true"], "--seconds"),
        ]:
            self.assertIn(cause, self.refused("run", *arguments))


class StandIns(CommandTest):
    def test_they_answer_as_nvidias_libraries_did(self):
        if not ANSWERS.exists():
            self.skipTest("needs the headers of CUDA 12.5 or later")
        # Some of the questions are misuse.
        out, err = self.vmmref("run", "--", ANSWERS, status=1)
        expected = (ROOT / "tests" / "shim" / "answers.txt").read_text()
        self.assertEqual(out.splitlines(), expected.splitlines())
        self.assertIn("exited with status 0", err)
        self.assertNotIn("not modelled", err)

    def test_a_copy_from_pageable_memory_has_not_arrived_when_it_returns(self):
        run = ("run", "--json", "--", sys.executable, "-Sc", UPLOAD)
        self.vmmref(*run, "wait")
        self.assertEqual(len(json.loads(self.vmmref(*run, status=1)[0])["races"]), 1)

    def test_they_export_nvidias_names_and_versions_and_nothing_else(self):
        if not shutil.which("nm"):
            self.skipTest("needs nm")
        folder = ROOT / "src" / "shim" / "names"
        for lists, library, version in [
            (["cuda"], "libcuda.so.1", ""),
            (["cudart", "cudart12"], "libcudart.so.12", "@@libcudart.so.12"),
            (["cudart", "cudart13"], "libcudart.so.13", "@@libcudart.so.13"),
        ]:
            path = BUILD / "lib" / "vmmref" / library
            lines = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
            exported = {line.split()[-1] for line in lines.splitlines() if " A " not in line}
            names = "".join((folder / f"{name}.txt").read_text() for name in lists).split()
            self.assertEqual(
                {symbol for symbol in exported if not symbol.startswith("vmmref_shim_")},
                {symbol + version for symbol in names},
            )
