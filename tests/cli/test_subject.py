import os
from pathlib import Path
from xml.etree import ElementTree

from command import CommandTest

PLUGIN = Path(os.environ["VMMREF"]).parent / "tests" / "libcli_plugin.so"
SEARCH = ("--seed", 1, "--seconds", 60, "--first")


def plugin(alloc="plugin_alloc", free="plugin_free"):
    return (PLUGIN, "--alloc", alloc, "--free", free)


class Library(CommandTest):
    def test_a_plain_plug_in_passes_and_what_was_skipped_is_said(self):
        result = self.json("check", *plugin(), "--programs", 60, "--junit", "r.xml")
        self.assertEqual(result["findings"], [])
        self.assertIn({"check": "stats", "needs": "vmmref_subject_stats"}, result["skipped"])
        report = ElementTree.parse(self.folder / "r.xml")
        self.assertIsNotNone(report.find("testcase[@name='stats']/skipped"))
        self.assertIsNone(report.find("testcase[@name='tiling']"))

    def test_a_finding_is_shrunk_saved_and_reproduced(self):
        wrong = plugin(free="free_twice_if_large")
        [finding] = self.json("check", *wrong, *SEARCH, status=1)["findings"]
        self.assertEqual((finding["id"], finding["length"]), ("legal-calls.cuMemFree", 2))
        self.assertFalse(finding["needs_fault"])
        self.assertIn("INVALID_VALUE", finding["driver_calls"][-1])
        replay = self.json("replay", finding["program"], "--subject", *wrong, status=1)
        self.assertEqual(replay["violations"][0]["invariant"], "legal-calls")
        self.vmmref("replay", finding["program"], "--subject", *plugin())

    def test_a_leak_is_found_without_a_trim(self):
        search = ("--seed", 1, "--programs", 40, "--faults", "none")
        result = self.json("check", *plugin(free="free_only_if_small"), *search, status=1)
        self.assertIn("no-leak", [finding["invariant"] for finding in result["findings"]])

    def test_accepted_findings_do_not_fail_the_check(self):
        wrong = (*plugin(free="free_twice_if_large"), "--faults", "none", "--accepted", "ok.txt")
        self.assertIn("ok.txt", self.refused("check", *wrong))
        file = self.folder / "ok.txt"
        file.write_bytes(b"\xef\xbb\xbfVMMREF-ACCEPTED 1\r\n\r\nstats*  # ours\r\n")
        self.vmmref("check", *wrong, *SEARCH, status=1)
        self.vmmref("check", *wrong, *SEARCH, "--update-accepted")
        self.assertIn("stats*  # ours\nlegal-calls.cuMemFree  # ", file.read_text())
        result = self.json("check", *wrong, "--seed", 2, "--programs", 200)
        self.assertEqual([finding["accepted"] for finding in result["findings"]], [True])
        file.write_text("vmmref-accepted 1\nlegal-call\n")
        self.assertIn("line 2: 'legal-call' is not the id", self.refused("check", *wrong))

    def test_what_is_not_modelled_is_our_limit_and_no_finding(self):
        asking = plugin(alloc="alloc_and_seldom_ask")
        result = self.json("check", *asking, "--seed", 1, "--seconds", 3)
        self.assertEqual(result["findings"], [])
        self.assertIn("cudaMemRangeGetAttribute", result["unmodelled"][0]["what"])
        error = self.refused(
            "replay", self.program("alloc a 1 device=1 stream=1"), "--subject", *asking
        )
        self.assertIn("limit of vmmref", error)

    def test_a_check_that_judged_next_to_nothing_is_no_pass(self):
        asking = plugin(free="free_after_asking")
        _, error = self.vmmref("check", *asking, "--seconds", 0.3, status=2)
        self.assertIn("no pass", error)

    def test_a_pointer_that_names_two_blocks_after_a_move_is_no_finding(self):
        subject = (*plugin(alloc="alloc_and_repeat_a_pointer"), "--address", "same_address")
        error = self.refused("replay", self.program("alloc a 1\nalloc b 1"), "--subject", *subject)
        self.assertIn("token", error)

    def test_set_up_errors_are_no_findings(self):
        self.assertIn("first allocation", self.refused("check", *plugin(alloc="alloc_nothing")))
        self.assertIn("--alloc", self.refused("check", PLUGIN))
        self.assertIn("'tidy'", self.refused("check", *plugin(), "--trim", "tidy"))
        self.assertIn("cannot load", self.refused("check", self.program("")))
        self.assertIn("unknown subject", self.refused("check", "nothing.so"))
        self.assertIn("--limits", self.refused("check", *plugin(), "--limits", "fifo"))
        self.assertIn("no vmmref_subject_init", self.refused("check", *plugin(), "--config", "x"))
        error = self.refused("check", *plugin(), "--init", "plugin_init", "--config", "x")
        self.assertIn("returned 3: no such setting", error)

    def test_settings_reach_the_subject_unparsed_and_its_text_stays_text(self):
        program = self.program("capacity 2MiB\nconfig any text, at all\nalloc a 3MiB\nexpect oom")
        out, _ = self.vmmref("replay", program, "--subject", *plugin(), "--init", "plugin_init")
        self.assertIn(r"out of \x1b[31mmemory", out)

    def test_shrinking_keeps_an_oom_that_the_reference_avoids(self):
        blocks = "".join(f"alloc private{i} 1025KiB\nprobe {i + 1}\n" for i in range(8))
        program = self.program(f"capacity 20MiB\n{blocks}alloc last 5MiB")
        self.vmmref("shrink", program, "-o", "small.vmm", "--subject", *plugin())
        text = (self.folder / "small.vmm").read_text()
        self.assertTrue(text.endswith(" 5MiB\nexpect oom\n"), text)
        self.assertNotIn("private", text)
        self.assertNotIn("probe", text)
        self.assertEqual(self.json("replay", "small.vmm", "--subject", *plugin())["ooms"], 1)
        self.assertEqual(self.json("replay", "small.vmm", status=1)["ooms"], 0)

    def test_a_shrunk_violation_has_no_address_and_expects_it(self):
        wrong = plugin(free="free_twice_if_large")
        program = self.program("alloc a 1\nalloc b 77777 stream=2\nfree a")
        out, _ = self.vmmref("shrink", program, "-o", "-", "--subject", *wrong)
        body = "vmmref-program 1\nalloc b0 64KiB\nfree b0\nexpect violation legal-calls\n"
        self.assertEqual(out, "# legal-calls.cuMemFree\n" + body)

    def test_a_comparison_counts_the_ooms_that_the_reference_avoids(self):
        # cudaMalloc gives whole pages to each large block, and the reference packs them.
        program = self.program("capacity 6MiB\nalloc a 3MiB\nalloc b 3MiB\nprobe 7MiB")
        result = self.json("compare", program, *plugin())
        figures = [
            (row["peak_reserved_bytes"] >> 20, row["ooms"], row["avoidable_ooms"])
            for row in result["subjects"]
        ]
        self.assertEqual(figures, [(6, 1, 0), (3, 2, 1)])
