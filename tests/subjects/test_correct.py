"""`check` is silent on correct allocators. $VMMREF_SUBJECT_SECONDS makes each search longer."""

import os

from command import FURTHER_CHECKS, CommandTest
from subjects import library

SECONDS = os.environ.get("VMMREF_SUBJECT_SECONDS")
LENGTH = ("--seconds", SECONDS) if SECONDS else ("--programs", 100)


class Correct(CommandTest):
    def assert_silent(self, name, *flags):
        result = self.json("check", library(name), "--seed", 1, *LENGTH, *flags)
        self.assertEqual(result["findings"], [])
        self.assertGreater(result["operations"], 0)
        return result

    def test_caching(self):
        self.assert_silent("caching", "--faults", "all")

    def test_compacting(self):
        result = self.assert_silent("compacting", "--faults", "all")
        for invariant in ("tiling", "coalesced", "free-index", "handles", "best-fit"):
            self.assertGreater(result["judged"][invariant], 0, invariant)
        skipped = [each["check"] for each in result["skipped"]]
        self.assertEqual(set(skipped), {"private pools", *FURTHER_CHECKS})

    def test_stack(self):
        self.assert_silent("stack")
