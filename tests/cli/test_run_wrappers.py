"""The wrappers of `run --driver cuda`, with the stand-in in the place of NVIDIA's driver."""

import os
from pathlib import Path

from command import CommandTest, has_gpu
from same_ledger import SameLedger


class Wrappers(SameLedger, CommandTest):
    gpu = {"LD_LIBRARY_PATH": str(Path(os.environ["VMMREF"]).resolve().parent / "lib" / "vmmref")}

    def test_with_no_gpu_nothing_is_run(self):
        if has_gpu():
            self.skipTest("there is a GPU")
        self.assertRegex(
            self.refused("run", "--driver", "cuda", "--", "echo"), "no NVIDIA|no usable"
        )
