"""Runs ci/campaign.py over a build folder of fake tools."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FUZZERS = [source.stem for source in (ROOT / "fuzz/targets").glob("*.cpp")]


class CampaignTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="campaign test ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "build/fuzz").mkdir(parents=True)
        (self.folder / "calls").touch()
        script = f"#!{sys.executable} -S\n" + (HERE / "fake_tool.py").read_text()
        for name in ["vmmref", *(f"fuzz/{name}_fuzzer" for name in FUZZERS)]:
            (self.folder / "build" / name).write_text(script)
            (self.folder / "build" / name).chmod(0o755)

    def start(self, flags: str, acts: str) -> subprocess.Popen[bytes]:
        places = ["--build=build", "--corpus=corpus", "--out=out"]
        return subprocess.Popen(
            [sys.executable, str(ROOT / "ci/campaign.py"), *places, *flags.split()],
            cwd=self.folder,
            env={**os.environ, "FAKE": acts, "FAKE_CALLS": "calls"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def campaign(self, flags: str, acts: str = "") -> int:
        return self.start(flags, acts).wait(60)

    def calls(self) -> list[Any]:
        lines = (self.folder / "calls").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def result(self, target: str) -> Any:
        summary = json.loads((self.folder / "out/summary.json").read_text())
        return next(each for each in summary["targets"] if each["target"] == target)

    def junit(self) -> ElementTree.Element:
        return ElementTree.parse(self.folder / "out/junit.xml").getroot()

    def test_a_clean_campaign_runs_every_target_and_sums_its_jobs(self) -> None:
        self.assertEqual(self.campaign("--jobs 2"), 0)
        self.assertEqual(len(self.junit().findall("testcase")), len(FUZZERS) + 1)
        self.assertEqual(self.junit().get("failures"), "0")
        figures = {"runs": 80, "edges": 7, "corpus": 3}
        self.assertEqual(self.result("allocator")["figures"], figures)
        figures = {"runs": 6, "operations": 100}
        self.assertEqual(self.result("check")["figures"], figures)

    def test_the_budget_is_shared_and_unused_time_passes_on(self) -> None:
        self.campaign("--seconds 1100 --only size --only allocator")
        size, allocator = (int(call["max_total_time"]) for call in self.calls())
        self.assertEqual(size, 100)
        self.assertTrue(1040 <= allocator <= 1100)

    def test_shards_share_no_seed_and_the_corpus_persists(self) -> None:
        self.campaign("--only size --seed 5 --shard 1/2 --jobs 3")
        self.campaign("--only size --seed 5 --shard 2/2 --jobs 2")
        self.assertEqual(len({call["seed"] for call in self.calls()}), 5)
        self.assertEqual(self.result("size")["figures"]["corpus"], 6)

    def test_an_allocator_crash_becomes_one_program(self) -> None:
        self.assertEqual(self.campaign("--only allocator --jobs 2", "crash"), 1)
        (finding,) = self.result("allocator")["findings"]
        self.assertEqual(Path(finding["program"]).read_text(), "vmmref-program 1\n")
        (failure,) = self.junit().iter("failure")
        self.assertEqual(failure.get("message"), "tiling <&\\x01")

    def test_a_crash_without_a_program_keeps_its_input(self) -> None:
        for target, acts in [("size", "crash"), ("allocator", "crash unshrinkable")]:
            self.assertEqual(self.campaign(f"--only {target}", acts), 1)
            (finding,) = self.result(target)["findings"]
            self.assertEqual(Path(finding["input"]).read_bytes(), b"input")
            self.assertIsNone(finding["program"])

    def test_an_earlier_campaigns_crash_is_not_reported_again(self) -> None:
        self.campaign("--only size", "crash")
        self.assertEqual(self.campaign("--only size"), 0)

    def test_a_violation_from_check_is_a_finding(self) -> None:
        self.assertEqual(self.campaign("--only check", "violation"), 1)
        self.assertIn("stats.vmm", (self.folder / "out/summary.txt").read_text())

    def test_a_tool_that_dies_silently_is_a_finding(self) -> None:
        self.assertEqual(self.campaign("--only size --only check", "die"), 1)
        self.assertEqual(self.junit().get("failures"), "2")

    def test_minimising_drops_only_the_fuzzers_redundant_inputs(self) -> None:
        own = self.folder / "corpus/size/mine"
        own.parent.mkdir(parents=True)
        own.write_text("mine")
        self.assertEqual(self.campaign("--only size --minimise"), 0)
        kept = {path.read_text() for path in own.parent.iterdir()}
        self.assertEqual(kept, {"mine", "useful"})

    def test_a_failed_minimising_drops_nothing(self) -> None:
        self.assertEqual(self.campaign("--only size --minimise", "merge-dies"), 1)
        self.assertEqual(self.result("size")["figures"]["corpus"], 2)

    def test_bad_usage_runs_nothing(self) -> None:
        (self.folder / "build/fuzz/size_fuzzer").unlink()
        for flags in ["--shard 3/2", "--jobs 0", "--out calls", "--only size"]:
            with self.subTest(flags):
                self.assertEqual(self.campaign("--only config " + flags), 2)
        self.assertEqual(self.calls(), [])

    def test_an_interrupt_stops_the_jobs_and_leaves_a_report(self) -> None:
        campaign = self.start("--jobs 2", "wait")
        self.addCleanup(campaign.terminate)
        deadline = time.monotonic() + 30
        while len(self.calls()) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        campaign.send_signal(signal.SIGINT)
        self.assertEqual(campaign.wait(30), 130)
        self.assertEqual(self.junit().get("failures"), "0")
        self.assertEqual(self.junit().get("skipped"), str(len(FUZZERS)))
        for call in self.calls():
            self.assertRaises(ProcessLookupError, os.kill, call["pid"], 0)
