"""The plug-in as a subject of `vmmref check`."""

import os
import subprocess
from pathlib import Path

from command import FURTHER_CHECKS, CommandTest

LIBRARY = Path(os.environ["VMMREF_HOME"]) / "lib/vmmref/libvmmref_torch.so"


class Check(CommandTest):
    def test_it_passes_with_only_further_operations_skipped_and_nothing_unmodelled(self):
        for faults in ("memory", "all"):
            report = self.json("check", LIBRARY, "--faults", faults, "--programs", 150, "--seed", 1)
            self.assertGreater(report["operations"], 0)
            for field in ("findings", "unmodelled"):
                self.assertEqual(report[field], [], faults)
            self.assertEqual({each["check"] for each in report["skipped"]}, FURTHER_CHECKS)

    def test_it_takes_no_memory_for_itself(self):
        program = self.program("capacity 4MiB\nalloc a 4MiB\nexpect ok\n")
        self.assertEqual(self.json("replay", program, "--subject", LIBRARY)["ooms"], 0)

    def test_free_space_counts_private_pools(self):
        program = self.program(
            "capacity 16MiB\nalloc a 2MiB\nalloc b 4MiB pool=1\nfree a\nfree b\n"
            "alloc c 14MiB pool=2\nexpect oom max_free=4MiB\nalloc d 14MiB pool=1\nexpect ok\n"
        )
        self.assertEqual(self.json("replay", program, "--subject", LIBRARY)["violations"], [])

    def test_free_space_is_that_after_unfinished_frees(self):
        program = self.program(
            "capacity 32MiB\nlimits strict\nalloc a 256 stream=1\nalloc b 2MiB\nfree b\nfree a\n"
            "fail cuStreamSynchronize 2\nalloc c 28.5MiB stream=1\n"
        )
        self.assertEqual(self.json("replay", program, "--subject", LIBRARY)["violations"], [])

    def test_a_small_reservation_from_a_bad_moment_is_replaced(self):
        program = self.program(
            "capacity 16MiB\ndriver addresses=36MiB\nalloc a 256\nfree a\nalloc b 6MiB device=1\n"
            "trim device=0\nalloc c 6MiB device=1\nexpect ok\n"
        )
        self.assertEqual(self.json("replay", program, "--subject", LIBRARY)["violations"], [])

    def test_a_pool_whose_device_could_not_be_opened_is_released(self):
        program = self.program(
            "limits strict\nfail cuDevicePrimaryCtxRetain 1\nalloc a 256 pool=1\n"
        )
        self.assertEqual(self.json("replay", program, "--subject", LIBRARY)["violations"], [])

    def test_it_exports_only_its_c_functions(self):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
        names = [line.split()[-1] for line in listing.splitlines()]
        self.assertIn("vmmref_subject_alloc", names)
        self.assertEqual([name for name in names if not name.startswith("vmmref_")], [])
