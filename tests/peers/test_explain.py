"""What `explain` and `shrink` do with PyTorch's own allocator at hand."""

import pickle

from peers import SITE, TORCH, CommandTest, needs_torch

# isort: split
from jobs import Job
from pages import run_examples
from snapshots import BASE, MIB, real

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

    def test_a_late_start_keeps_the_order_of_its_segments_which_breaks_ties(self):
        for tellers in (3, 0):
            job, halves = Job(), []
            for gibibytes in (9, 8):
                job.end = BASE + (gibibytes << 30)
                halves.append(job.alloc(100, within=job.segment(200)))
            job.events.clear()
            low = job.alloc(100, within=halves[1])
            job.note("free_completed", 100, addr=low["blocks"].pop(0)["address"])
            for gibibytes in range(tellers, 0, -1):
                job.end = BASE + (gibibytes << 30)
                job.alloc(300)
            path = self.saved(job.oom(200, 0).snapshot())
            self.assertIs(self.json("explain", path, *WITH_TORCH)["recurs_under_torch"], True)

    def test_an_oom_recurs_whichever_way_the_driver_gave_out_addresses(self):
        for order in ((1, 2, 3, 4), (4, 3, 2, 1), (2, 1, 3, 4)):
            job, halves = Job(), []
            for gibibytes in order[:2]:
                job.end = BASE + (gibibytes << 30)
                halves.append(job.alloc(200))
            job.alloc(100, within=job.free(halves[0]))
            filler = job.alloc(100, within=halves[0])
            job.alloc(100, within=job.free(halves[1]))
            job.free(filler)
            low = job.alloc(100, within=min(halves, key=lambda each: each["address"]))
            job.note("free_completed", 100, addr=low["blocks"].pop(0)["address"])
            for gibibytes in order[2:]:
                job.end = BASE + (gibibytes << 30)
                job.alloc(300)
            path = self.saved(job.oom(200, 0).snapshot())
            self.assertIs(self.json("explain", path, *WITH_TORCH)["recurs_under_torch"], True)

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

    def test_advice_is_tested_only_if_the_replay_fits(self):
        job = Job().oom(30000, 8192)
        job.pinned(5000)
        result = self.json("explain", self.saved(job.oom(6000, 3192).snapshot()), *WITH_TORCH)
        self.assertEqual([each["tested"] for each in result["advice"]], [True] * 3)
        self.assertIn("=expandable_segments:True", result["advice"][0]["text"])
        self.assertIn("just before job.py:2", result["advice"][2]["text"])
        self.assertLess(result["what_ifs"][-1]["capacity_bytes"], 6100 * MIB)

        job = Job()
        job.free(job.alloc(4096, within=job.segment(4096, pool=1)))
        result = self.json("explain", self.saved(job.oom(5000, 4096).snapshot()), *WITH_TORCH)
        self.assertFalse(any(each["tested"] for each in result["advice"]))
        self.assertIn("still ran out", result["will_not_help"][0])

    def test_shrinking_keeps_the_cause(self):
        for where, cause in (
            ({}, "holes"),
            ({"stream": 64}, "other-stream"),
            ({"pool": 1}, "private-pool"),
        ):
            job = Job()
            job.pinned(1000)
            job.pinned(4000, **where)
            self.vmmref(
                "shrink", self.saved(job.oom(5000, 3192).snapshot()), "--subject", TORCH, "-o", "s"
            )
            self.assertLessEqual(len((self.folder / "s").read_text().splitlines()), 12)
            self.assertEqual(self.json("explain", "s", "--no-torch")["causes"], [cause])

    def test_it_is_kept_for_a_program_with_a_driver_of_its_own_too(self):
        # Without its frees it can be made to fail too, but only since 2 MiB then take 20.
        body = "alloc a 60MiB\nfree a\nalloc b 2MiB\nalloc c 60MiB\nalloc d 30MiB\nalloc e 60MiB\n"
        body += "free d\nalloc f 2MiB\nprobe 146MiB\nexpect oom\n"
        for driver in ("descending", "addresses=64TiB"):
            program = self.program(f"capacity 300MiB\ndriver {driver}\n{body}")
            self.vmmref("shrink", program, "--subject", TORCH, "-o", "s")
            self.assertIn("\nfree ", (self.folder / "s").read_text())

    def test_the_docs_show_what_the_commands_print(self):
        run_examples(self, needing_torch=True, env={"PYTHONPATH": SITE} if SITE else None)
