"""Each wrong allocator's findings come to one cause, whose stacks have the faulty function.

It builds the subjects itself, with debug information. Under the sanitizers it would take minutes,
so it is not part of CTest; ci/release-tests.sh runs it.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from command import ROOT, CommandTest
from variants import VARIANTS, with_variants

# One mistake does two things here that no program shows together.
MAY_HAVE_TWO_CAUSES = {
    "aligns-less-than-declared",
    "stale-index-behind-a-wait",
    "trim-waits-on-the-wrong-device",
}
# The faulty function has returned before anything shows, and has left no driver call or free of
# host memory to see. These get the function in which the fault shows, or the leak was acquired.
SHOWS_IN = {
    "pool-is-never-released": "create",
    "reuses-without-waiting": "allocate",
    "records-only-at-the-start": "allocate",
    "leaks-events": "add_fence",
    "leaks-one-event-in-4": "add_fence",
    "leaks-one-event-in-300": "add_fence",
    "reads-a-block-after-erasing-it": "allocate",
    "dead-after-one-oom": "vmmref_subject_alloc",
    "pool-starves-itself": "allocate",
    "limit-counts-the-cache": "vmmref_subject_alloc",
    "loses-small-gaps": "allocate",
    "gap-overlaps-the-next-block": "allocate",
    "small-blocks-stay-live": "vmmref_subject_free",
    "reset-zeroes-the-peak": "vmmref_subject_reset_peaks",
    "reset-forgets-reserved": "vmmref_subject_reset_peaks",
    "aligns-less-than-declared": "vmmref_subject_alloc",
}
# How many to run, if not 300: a program that hangs takes a while, and some faults are rare.
PROGRAMS = {"retries-for-ever": 8, "trim-takes-the-lock-again": 8, "copies-gap-by-gap": 60}
PROGRAMS |= {"ignores-a-failed-fence": 800, "allocated-leaves-out-the-rounding": 100}


def example_of(family):
    name = "compacting" if family == "listing" else family
    return (ROOT / "examples" / "subjects" / f"{name}.cpp").read_text()


def functions_with(text, changes):
    heads = list(re.finditer(r"^ {0,2}(?:[\w:<>*&]+ )+(\w+)\([^;{]*\)(?: const)? \{", text, re.M))
    places = [text.index(change.right) for change in changes]
    return {[head for head in heads if head.start() <= place][-1][1] for place in places}


class Causes(CommandTest):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.built = Path(folder.name)
        cuda = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda")) / "include"
        for family in {variant.example for variant in VARIANTS}:
            source = cls.built / f"{family}.cpp"
            source.write_text(with_variants(family, example_of(family)))
            flags = ["-std=c++20", "-g", "-O1", "-w", "-shared", "-fPIC", "-I", ROOT / "include"]
            command = ["g++", *flags, "-I", cuda, source, "-o", source.with_suffix(".so")]
            subprocess.run(command, check=True)

    def findings(self, family, config, *flags, programs):
        search = ("--config", config, "--seed", 1, "--programs", programs, *flags)
        return self.json("check", self.built / f"{family}.so", *search, status=1)["findings"]

    def assert_one_replays(self, variant, found):
        finding = next(each for each in found if each["invariant"] in variant.invariants)
        subject = self.built / f"{variant.example}.so"
        replayed = self.json("replay", finding["program"], "--subject", subject, status=1)
        places = {each["invariant"]: each["where"] for each in replayed["violations"]}
        self.assertRegex(places[finding["invariant"]], r"^line \d+ \([^)]*\)$")

    def test_each_variant(self):
        for variant in VARIANTS:
            with self.subTest(variant.name):
                programs = PROGRAMS.get(variant.name, 300)
                config = f"variant:{variant.name}"
                found = self.findings(variant.example, config, *variant.flags, programs=programs)
                self.assert_one_replays(variant, found)
                causes = {finding["cause"] for finding in found}
                self.assertLessEqual(len(causes), 1 + (variant.name in MAY_HAVE_TWO_CAUSES), causes)
                frames = [
                    frame["function"]
                    for finding in found
                    for stack in finding["stacks"]
                    for frame in stack["frames"]
                ]
                named = set(re.findall(r"\w+", " ".join(frames)))
                faulty = functions_with(example_of(variant.example), variant.changes)
                if variant.name in SHOWS_IN:
                    faulty = {SHOWS_IN[variant.name]}
                self.assertTrue(faulty & named, (faulty, frames[:3]))

    def test_two_faults_in_one_subject_are_two_causes(self):
        pairs = (
            ("caching", "rounding-wraps", "reuses-without-waiting"),
            ("caching", "ignores-a-failed-fence", "trim-leaves-reserved-up"),
            ("caching", "pool-is-never-released", "never-drops-the-cache"),
            ("compacting", "copies-too-little", "ignores-failed-access"),
            ("compacting", "frees-addresses-it-never-got", "forgets-a-failed-rollback"),
            ("listing", "worst-fit", "reset-zeroes-the-peak"),
            ("listing", "small-rest-is-not-indexed", "peak-misses-a-rollback"),
        )
        for family, *names in pairs:
            with self.subTest(names):
                config = ",".join(f"variant:{name}" for name in names)
                found = self.findings(family, config, programs=800)
                causes = {finding["cause"] for finding in found}
                self.assertEqual(len(causes), 2, causes)
                needs_fault = [finding["needs_fault"] for finding in found]
                self.assertFalse(needs_fault[0] and not all(needs_fault))
