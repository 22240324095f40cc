"""What `explain` and `shrink` do with PyTorch's own allocator at hand."""

import pickle

from peers import SITE, TORCH, CommandTest, needs_torch

# isort: split
from pages import run_console_examples
from snapshots import MIB, real

WITH_TORCH = ("--torch", SITE) if SITE else ()


@needs_torch
class Explain(CommandTest):
    def saved(self, snapshot):
        path = self.folder / "job.pickle"
        path.write_bytes(pickle.dumps(snapshot))
        return path

    def test_a_late_start_is_rebuilt_so_that_its_oom_recurs(self):
        path = self.saved(real("gpt2_full.native", 1000))
        result = self.json("explain", path, *WITH_TORCH)
        self.assertEqual((result["verdict"], result["recurs_under_torch"]), ("fragmentation", True))
        default, expandable = (row["capacity_bytes"] for row in result["what_ifs"][-2:])
        self.assertLess(expandable, result["capacity_bytes"])
        self.assertLess(result["capacity_bytes"], default)
        for capacity, ooms in (("7949MiB", 1), (default, 0)):
            replay = self.json("replay", path, "--subject", TORCH, "--capacity", capacity)
            self.assertEqual(replay["ooms"], ooms)

    def test_a_late_start_has_the_recorded_memory_and_not_the_fillers_peak(self):
        path = self.saved(real("late_start.native"))
        replay = self.json("replay", path, "--subject", TORCH)
        self.assertEqual(replay["peak_reserved_bytes"], 12505317376)
        own = self.json("replay", path)
        self.assertEqual(replay["peak_requested_bytes"], own["peak_requested_bytes"])

    def test_what_ifs_are_withheld_if_the_oom_does_not_recur(self):
        path = self.saved(real("gpt2_full.native", 100))
        result = self.json("explain", path, "--capacity", "20GiB", *WITH_TORCH)
        self.assertIs(result["recurs_under_torch"], False)
        self.assertEqual({row["allocator"] for row in result["what_ifs"]}, {"vmmref"})
        self.assertIn("withheld", " ".join(result["caveats"]))

    def test_a_real_oom_shrinks_to_a_few_lines_that_the_reference_serves(self):
        self.vmmref("shrink", self.saved(real("gpt2_full.native")), "--subject", TORCH, "-o", "s")
        lines = (self.folder / "s").read_text().splitlines()
        self.assertLessEqual(len(lines), 14)
        theirs = self.json("replay", "s", "--subject", TORCH)
        self.assertEqual((theirs["ooms"], theirs["capacity_bytes"] // MIB), (1, 7949))
        self.assertEqual(self.json("replay", "s", status=1)["ooms"], 0)

    def test_the_docs_show_what_the_commands_print(self):
        run_console_examples(self, needing_torch=True, env={"PYTHONPATH": SITE} if SITE else None)
