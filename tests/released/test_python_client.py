"""The functions that run the command: of an installed package, or of the build in $VMMREF_HOME."""

import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import vmmref

TRACES = Path(__file__).resolve().parents[2] / "traces"
PLUGIN = {"alloc": "plugin_alloc", "free": "plugin_free"}


class Reports(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)

    def program(self, body, name="program.vmm"):
        Path(name).write_text("vmmref-program 1\n" + body)
        return name

    def test_replay_gives_the_figures(self):
        report = vmmref.replay(self.program("alloc a 3MiB\nalloc b 8MiB\n"), capacity=8 << 20)
        self.assertEqual(report["peak_requested_bytes"], 3 << 20)
        self.assertEqual(report["peak_reserved_bytes"], 4 << 20)
        self.assertEqual((report["ooms"], report["violations"], report["exit_status"]), (1, [], 0))

    def test_each_option_of_replay_reaches_the_command(self):
        options = {"subject": "reference", "driver": "mock", "thorough": True, "limits": ""}
        name = self.program("alloc a 1\n")
        report = vmmref.replay(name, config="segment_size_mb:8", export_snapshot="-", **options)
        self.assertEqual(report["peak_reserved_bytes"], 8 << 20)
        self.assertEqual(vmmref.replay("-", device=0)["peak_requested_bytes"], 1)

    def test_status_1_is_a_result(self):
        self.assertEqual(vmmref.replay(self.program("alloc a 1\nexpect oom\n"))["exit_status"], 1)

    def test_any_name_is_a_file(self):
        for name in ("-", "--help", "-x", "check", "a b;$(touch c)", "[a,b]", "\udcff"):
            for file in (self.program("alloc a 5\n", name), Path(name)):
                self.assertEqual(vmmref.replay(file)["peak_requested_bytes"], 5)
        self.assertFalse(Path("c").exists())

    def test_bad_input_raises_the_commands_message(self):
        with self.assertRaisesRegex(vmmref.CommandError, "line 2") as caught:
            vmmref.replay(self.program("nonsense\n"))
        self.assertEqual(caught.exception.status, 2)
        with self.assertRaisesRegex(vmmref.CommandError, "absent.pickle"):
            vmmref.explain("absent.pickle")
        with self.assertRaisesRegex(vmmref.CommandError, "--help"):
            vmmref.replay(self.program(""), config="--help")

    def test_explain_gives_a_verdict_and_a_page(self):
        name = self.program("alloc a 4MiB\nalloc b 6MiB\n")
        report = vmmref.explain(name, capacity="8MiB", html="-page.html", torch=False)
        self.assertEqual((report["verdict"], report["min_capacity_bytes"]), ("capacity", 10 << 20))
        self.assertIn("<html", Path("-page.html").read_text())

    def test_explain_reads_a_real_trace(self):
        trace = TRACES / "with_stacks.native.pickle.gz"
        self.assertEqual(vmmref.explain(trace, device=0, torch=False)["verdict"], "no-oom")

    def test_check_passes_the_reference(self):
        report = vmmref.check(seconds=0.2, seed=1, faults="memory", junit="junit.xml")
        self.assertGreater(report["operations"], 0)
        self.assertEqual((report["findings"], report["exit_status"]), ([], 0))
        self.assertTrue(Path("junit.xml").exists())

    def test_check_finds_a_librarys_fault_and_replay_repeats_it(self):
        library = shutil.copy(os.environ["VMMREF_TEST_PLUGIN"], "-plugin.so")
        self.assertEqual(vmmref.check(library, functions=PLUGIN, seconds=0.2)["findings"], [])
        wrong = {**PLUGIN, "free": "free_twice_if_large"}
        report = vmmref.check(library, functions=wrong, seed=1, first=True, out="-found")
        finding = report["findings"][0]
        self.assertEqual((finding["invariant"], report["exit_status"]), ("legal-calls", 1))
        again = vmmref.replay(finding["program"], subject=Path(library), functions=wrong)
        self.assertEqual(again["violations"][0]["invariant"], "legal-calls")

    def test_pytorch_is_that_of_this_interpreter(self):
        Path("only-here/torch").mkdir(parents=True)
        Path("only-here/torch/__init__.py").write_text("raise SystemExit('imported')")
        with (
            mock.patch.object(sys, "path", [os.path.abspath("only-here"), *sys.path]),
            mock.patch.dict(os.environ, PATH="/nowhere"),
            self.assertRaisesRegex(vmmref.CommandError, "only-here/torch"),
        ):
            vmmref.check("torch")

    def test_a_missing_command_is_named(self):
        with (
            mock.patch.dict(os.environ, VMMREF_HOME="."),
            self.assertRaisesRegex(FileNotFoundError, "VMMREF_HOME"),
        ):
            vmmref.check()
