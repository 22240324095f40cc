"""`vmmref run --sweep`."""

import json
import os
import signal
import subprocess
import sys

from command import CommandTest
from cuda_programs import compile_c, stand_in_runtime

# Each word among its arguments turns on one mistake.
POOL = r"""
static char** words;
static int failures;
static int has(const char* word) {
  for (char** each = words; *each; ++each) if (!strcmp(*each, word)) return 1;
  return 0;
}
static void pair(void) {
  void *a, *b;
  if (cudaMalloc(&a, MIB)) return;
  if (cudaMalloc(&b, 2 * MIB)) { ++failures; if (!has("leak")) cudaFree(a); return; }
  cudaFree(a), cudaFree(b);
}
static void fence(void) {
  void* event = (void*)8;
  if (cudaEventCreate(&event) && !has("misuse")) {
    if (has("crash")) abort();
    if (has("report")) fputs("SUMMARY: AddressSanitizer: heap-use-after-free\n", stderr), exit(1);
    if (has("hang")) pause();
    return;
  }
  cudaEventDestroy(event);
}
static void give_up(void) {
  void *a, *b;
  if (cudaMalloc(&a, MIB) || cudaMalloc(&b, MIB)) fputs("no memory\n", stderr), exit(3);
  cudaFree(a), cudaFree(b);
}
int main(int argc, char** argv) {
  void* kept;
  words = argv;
  if (has("keep")) cudaMalloc(&kept, 5 * MIB);
  for (int i = has("long") ? 3000 : 3; i != 0; --i) pair();
  fence();
  if (has("exit")) give_up();
  if (has("late") && !failures) cudaMalloc(&kept, 8 * MIB);
  return has("fail");
}
"""


class Sweep(CommandTest):
    def setUp(self):
        super().setUp()
        self.pool = compile_c(self.folder, "a pool", POOL, runtime=stand_in_runtime())

    def sweep(self, *words, flags=(), status=1):
        arguments = ("run", "--sweep", "--json", *flags, "--", self.pool, *words)
        return json.loads(self.vmmref(*arguments, status=status)[0])

    def findings(self, report):
        return {each["cause"]: each["faults"] for each in report["groups"] if each["finding"]}

    def test_a_careful_program_passes_although_a_failed_free_keeps_its_block(self):
        report = self.sweep(status=0)
        self.assertEqual((report["passed"], report["sampled"]), (True, False))
        self.assertEqual((report["calls"], report["calls_failed"]), (15, 15))
        self.assertEqual({each["outcome"] for each in report["groups"]}, {"survived"})

    def test_outcomes_are_grouped_by_cause(self):
        self.assertEqual(
            self.findings(self.sweep("leak", "crash")),
            {
                "leak.cuMemAlloc@pair": ["cuMemAlloc:2", "cuMemAlloc:4", "cuMemAlloc:6"],
                "crash.cuEventCreate@fence": ["cuEventCreate:1"],
            },
        )
        self.assertEqual(list(self.findings(self.sweep("misuse"))), ["misuse.cuEventCreate@fence"])
        self.assertEqual(list(self.findings(self.sweep("hang"))), ["hang.cuEventCreate@fence"])

    def test_each_can_be_rerun_alone_whatever_its_words_are(self):
        odd = ["it's", "$(touch x)", "a\x1b[2Jb", ""]
        flags = ("--capacity", "1GiB")
        out, err = self.vmmref("run", "--sweep", *flags, "--", self.pool, "leak", *odd, status=1)
        self.assertIn("failing call 1 of 15", err)
        self.assertNotIn("\x1b", out)
        self.assertRegex(
            out, r"FINDING leak.cuMemAlloc@pair \(3 runs\): it leaked 1.00 MiB.*\n.*\.c:"
        )
        rerun = next(line for line in out.splitlines() if line.startswith("  vmmref run"))
        echo = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {rerun}"], text=True)
        words = echo.split("\0")[1:-1]
        self.assertEqual(
            words, ["run", *flags, "--fail", "cuMemAlloc:2", "--", str(self.pool), "leak", *odd]
        )
        self.assertIn("leak: 1.00 MiB", self.vmmref(*words, status=1)[1])

    def test_what_goes_wrong_with_no_fault_is_reported_once(self):
        report = self.sweep("keep")
        self.assertEqual((self.findings(report), len(report["without_fault"]["leaks"])), ({}, 1))
        self.assertEqual(list(self.findings(self.sweep("keep", "leak"))), ["leak.cuMemAlloc@pair"])

    def test_a_block_that_is_always_kept_hides_no_smaller_leak(self):
        self.assertEqual(list(self.findings(self.sweep("late", "leak"))), ["leak.cuMemAlloc@pair"])

    def test_a_crash_shows_behind_a_wrapper_and_a_sanitizer(self):
        crash = {"crash.cuEventCreate@fence": ["cuEventCreate:1"]}
        self.assertEqual(self.findings(self.sweep("report")), crash)
        command = ("run", "--sweep", "--json", "--", "sh", "-c", '"$0" crash; true', self.pool)
        self.assertEqual(self.findings(json.loads(self.vmmref(*command, status=1)[0])), crash)

    def test_each_process_has_its_turn(self):
        command = ("--", "sh", "-c", '"$0" exit && "$0" crash', self.pool)
        report = json.loads(self.vmmref("run", "--sweep", "--json", *command, status=1)[0])
        self.assertEqual(report["calls"], report["without_fault"]["driver_calls"])
        flag = "cuEventCreate:1 --process 2"
        self.assertEqual(self.findings(report), {"crash.cuEventCreate@fence": [flag]})
        self.vmmref("run", "--fail", *flag.split(), *command, status=1)
        self.vmmref("run", "--fail", "cuEventCreate:1", "--process", 1, *command)

    def test_to_exit_with_an_error_is_no_finding(self):
        group = next(
            each for each in self.sweep("exit", status=0)["groups"] if each["outcome"] == "exit"
        )
        self.assertEqual(group["faults"], ["cuMemAlloc:7", "cuMemAlloc:8"])
        self.assertEqual(group["details"], ["it exited with status 3: no memory"])

    def test_a_long_run_is_sampled_and_its_rare_calls_come_first(self):
        report = self.sweep("long", "crash", flags=("--seconds", 8))
        self.assertEqual((report["calls"], report["sampled"]), (12003, True))
        self.assertEqual(list(self.findings(report)), ["crash.cuEventCreate@fence"])

    def test_a_sweep_that_could_not_judge_does_not_pass(self):
        self.assertEqual(self.sweep("fail")["groups"], [])
        self.assertIn("raise --seconds", self.sweep(flags=("--seconds", 0), status=2)["incomplete"])
        out, _ = self.vmmref("run", "--sweep", "--", "true", status=2)
        self.assertIn("Nothing was checked", out)

    def test_a_signal_ends_it_with_a_report(self):
        command = [os.environ["VMMREF"], "run", "--sweep", "--", self.pool, "long"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as sweep:
            sweep.stderr.readline()
            sweep.send_signal(signal.SIGTERM)
            self.assertIn(b"ended by a signal", sweep.stdout.read())
        self.assertEqual(sweep.returncode, 128 + signal.SIGTERM)

    def test_a_python_program_has_its_own_functions_in_the_causes(self):
        script = """if True:
            import ctypes as c
            def grab():
                block = c.c_void_p()
                return None if c.CDLL(None).cudaMalloc(c.byref(block), c.c_size_t(1)) else block
            a, b = grab(), grab()
            if a and b: c.CDLL(None).cudaFree(a), c.CDLL(None).cudaFree(b)
        """
        out, _ = self.vmmref("run", "--sweep", "--", sys.executable, "-Sc", script, status=1)
        self.assertIn("FINDING leak.cuMemAlloc@grab (2 runs)", out)
