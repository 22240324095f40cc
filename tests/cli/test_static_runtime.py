"""NVIDIA's runtime, linked into a program or a subject."""

import json
import re
import shutil
import subprocess
import sys
import unittest

from command import IS_SANITIZED, CommandTest
from cuda_programs import STATIC_RUNTIME, compile_c, needs_static_runtime

LEAK = "int main() { void* p; return cudaMalloc(&p, 3 * MIB); }"
KERNEL = """
#include <thrust/device_vector.h>
__global__ void set(int* p) { *p = 1; }
int* early;
cudaError_t before_main = cudaMalloc(&early, 1 << 20);
int main() {
  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  thrust::device_vector<int> filled(1000, 1);
  set<<<1, 1>>>(early);
  return before_main != cudaSuccess || cudaDeviceSynchronize() || properties.warpSize != 32;
}
"""
SUBJECT = """
void* vmmref_subject_alloc(size_t bytes) { void* p; return cudaMalloc(&p, bytes) ? 0 : p; }
void vmmref_subject_free(void* p, size_t bytes) { if (!LEAKS || bytes < MIB) cudaFree(p); }
void vmmref_subject_trim(void) {}
"""
# Only a trim reaches the runtime.
MIXED = """
int cuMemAlloc_v2(void**, size_t), cuMemFree_v2(void*);
void* vmmref_subject_alloc(size_t n) { void* p; return !n || cuMemAlloc_v2(&p, n) ? 0 : p; }
void vmmref_subject_free(void* p) { cuMemFree_v2(p); }
void vmmref_subject_trim(int device) { if (device == 1) cudaFree(0); }
"""


# NVIDIA's runtime puts the loader ahead of AddressSanitizer's, which then cannot start.
@unittest.skipIf(IS_SANITIZED, "needs stand-ins with no sanitizer; ci/package.sh runs it")
@needs_static_runtime
class StaticRuntime(CommandTest):
    def leaked(self, *command):
        report = json.loads(self.vmmref("run", "--json", "--", *command, status=1)[0])
        self.assertEqual((report["exit_status"], report["unmodelled"]), (0, []))
        return [leak["memory_bytes"] >> 20 for leak in report["leaks"]]

    def library(self, source, *flags):
        return compile_c(self.folder, "subject.so", source, "-shared", "-fPIC", *flags)

    @unittest.skipUnless(shutil.which("nvcc"), "needs nvcc")
    def test_what_nvcc_builds_by_default_runs_even_before_main(self):
        (self.folder / "leak.cu").write_text(KERNEL)
        subprocess.run(["nvcc", "leak.cu"], cwd=self.folder, check=True)
        self.assertEqual(self.leaked("./a.out"), [1])

    def test_a_program_is_reached_wherever_it_is_loaded_and_whoever_starts_it(self):
        for flags in (
            [],
            ["-no-pie", "-Wl,--gc-sections"],
            ["-fsanitize=leak"],
        ):
            program = compile_c(self.folder, "leak", LEAK, *flags)
            self.assertEqual(self.leaked("sh", "-c", '"$0"', program), [3])

    def test_so_is_a_library_that_is_opened_later_and_nvidias_shared_runtime(self):
        script = "import sys, ctypes as c; c.CDLL(sys.argv[1])[sys.argv[2]](bytes(8), 3 << 20)"
        for library, function in [
            (self.library(LEAK), "main"),
            (STATIC_RUNTIME.with_name("libcudart.so.13"), "cudaMalloc"),
        ]:
            self.assertEqual(self.leaked(sys.executable, "-c", script, library, function), [3])

    def test_a_stripped_program_is_told_what_to_do_and_that_works(self):
        source = "int main() { void* p; cudaMalloc(&p, 3 * MIB); }"
        stripped = compile_c(self.folder, "stripped", source, "-s")
        _, err = self.vmmref("run", "--", stripped, status=2)
        self.assertIn("NVIDIA's own runtime in stripped, which has no symbols", err)
        flag = re.search(r"with (-L.*) \(or cuda12\)", err)[1]
        for folder in (flag, flag.removesuffix("13") + "12"):
            link = [folder, "-L", STATIC_RUNTIME.parent, "-lcudart_static"]
            link.append("-Wl,--allow-shlib-undefined")
            self.assertEqual(
                self.leaked(compile_c(self.folder, "a", LEAK, "-s", runtime=link)), [3]
            )

    def test_a_run_does_not_pass_for_what_it_did_reach(self):
        clean = compile_c(
            self.folder, "a", "int main() { void* p = 0; cudaMalloc(&p, 1); cudaFree(p); }"
        )
        stripped = compile_c(self.folder, "b", "int main() { cudaFree(0); }", "-s")
        self.vmmref("run", "--", clean)
        both = ("--", "sh", "-c", '"$0"; "$1"', clean, stripped)
        self.assertIn("could not be reached", self.vmmref("run", *both, status=2)[1])
        self.assertIn("could not be reached", self.vmmref("run", "--sweep", *both, status=2)[0])

    def test_a_programs_own_function_of_such_a_name_is_left_alone(self):
        source = 'int cudaMalloc(void** p, size_t n) { return puts("own") < 0; }' + LEAK
        program = compile_c(self.folder, "own", source, runtime=["-lc"])
        self.assertEqual(self.vmmref("run", "--", program, status=2)[0], "own\n")

    def test_a_subject_is_checked(self):
        self.vmmref("check", self.library(SUBJECT, "-DLEAKS=0"), "--programs", 40, "--faults=none")
        report = self.json("check", self.library(SUBJECT, "-DLEAKS=1"), "--first", status=1)
        self.assertEqual(report["findings"][0]["cause"], "no-leak@vmmref_subject_alloc")

    def test_a_stripped_subject_never_passes(self):
        advice = "link it with -cudart shared"
        self.assertIn(advice, self.refused("check", self.library(SUBJECT, "-DLEAKS=0", "-s")))
        flags = ("--programs", 60, "--faults=none", "--seed", 1)
        self.assertIn(advice, self.vmmref("check", self.library(MIXED, "-s"), *flags, status=2)[1])
