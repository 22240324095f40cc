"""The fuzz targets of this folder's project, which ci/package.sh has built in $VMMREF_FUZZED."""

import os
import subprocess
from pathlib import Path

from command import CommandTest

BUILT = Path(os.environ["VMMREF_FUZZED"])
SUBJECT = BUILT / "libslabs.so"
RUNS = 5000


class Fuzzed(CommandTest):
    def fuzz(self, name):
        command = [BUILT / name, "-seed=1", f"-runs={RUNS}"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def test_coverage_leads_to_a_size_that_blind_search_misses(self):
        self.assertIn("FINDING accessible", self.fuzz("slabs_fuzzer").stderr)
        [crash] = self.folder.glob("crash-*")
        [violation] = self.json("replay", crash, "--subject", SUBJECT, status=1)["violations"]
        self.assertIn("32437458", violation["where"])
        self.vmmref("check", SUBJECT, "--seed", 1, "--programs", RUNS)

    def test_it_goes_on_past_an_accepted_finding(self):
        done = self.fuzz("accepting_fuzzer")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(list(self.folder.iterdir()), [])
