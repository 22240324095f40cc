"""`--driver cuda` for programs and subjects of the user's, on a GPU."""

import json
import unittest

from command import ROOT, CommandTest, has_gpu
from cuda_programs import compile_c
from same_ledger import SameLedger

THREE = """
int main(int argc, char** argv) {
  void* blocks[3];
  for (int i = 0; i < 3; ++i) printf("%d\\n", cudaMalloc(&blocks[i], MIB << i));
  return argc > 1 ? cudaDeviceReset() : cudaFree(blocks[0]);
}
"""


@unittest.skipUnless(has_gpu(), "needs a GPU")
class OnGpu(SameLedger, CommandTest):
    def test_a_stripped_static_program_meets_its_fault_and_has_its_leak(self):
        command = ("run", "--json", "--driver=cuda", "--fail=cudaMalloc:2", "--")
        program = compile_c(self.folder, "three", THREE, "-s")
        out, err = self.vmmref(*command, program, status=1)
        self.assertEqual(err.split(), ["0", "2", "0"])
        self.assertEqual([leak["memory_bytes"] for leak in json.loads(out)["leaks"]], [4 << 20])
        excused = json.loads(self.vmmref(*command, program, "reset")[0])["excused"]
        self.assertEqual([each["count"] for each in excused], [2])

    def test_a_subject_is_replayed_with_its_faults(self):
        text = (ROOT / "examples/subjects/buckets.py").read_text()
        program = self.program("alloc a 1MiB\nfree a\nfail cuMemFree 1\ntrim\nalloc b 1MiB\n")
        command = ("replay", program, "--driver=cuda", "--subject=python:subject.py")
        (self.folder / "subject.py").write_text(text)
        self.assertEqual(self.json(*command)["violations"], [])
        (self.folder / "subject.py").write_text(text.replace("[device] -= size", "[device] -= 1"))
        self.assertEqual(self.json(*command, status=1)["violations"][0]["invariant"], "stats")
