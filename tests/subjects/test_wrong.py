"""`check` finds each wrong allocator, and `replay` reproduces the program that it saves."""

from command import STRIDE, CommandTest
from subjects import library
from variants import VARIANTS

OUTSIDE_INVARIANTS = {
    "disjoint",
    "accessible",
    "contents",
    "ordered",
    "legal-calls",
    "stats",
    "failure-atomic",
    "honest-oom",
    "oom-report",
    "no-leak",
    "terminates",
}
INSIDE_INVARIANTS = {"tiling", "coalesced", "free-index", "handles", "best-fit"}


class Wrong(CommandTest):
    def assert_found(self, subject, invariants, *flags):
        # The search ends at its first finding, so the time limit only has to suit a slow machine.
        limits = ("--seed", 1, "--seconds", 120, "--first")
        findings = self.json("check", subject, *limits, *flags, status=1)["findings"]
        finding = next(each for each in findings if not each["accepted"])
        self.assertIn(finding["invariant"], invariants, finding["message"])
        # The program carries the configuration and the limits.
        replayed = self.json("replay", finding["program"], "--subject", subject, status=1)
        found = [
            each for each in replayed["violations"] if each["invariant"] == finding["invariant"]
        ]
        # It shows at one of the program's own lines, with no call of the checker's.
        self.assertRegex(found[0]["where"], r"^line \d+ \([^)]*\)$")

    def test_a_stale_index_is_found_from_inside_first(self):
        self.assert_found(library("stale_index"), ["free-index"], "--faults", "none")

    def test_a_stale_index_after_compaction(self):
        # The report is wrong at once. If the application goes on, it is also given a live block.
        search = ("--seed", 1, "--programs", 300, "--faults", "none")
        findings = self.json("check", library("stale_index"), *search, status=1)["findings"]
        self.assertLessEqual({"oom-report", "disjoint"}, {each["invariant"] for each in findings})

    def test_each_invariant_has_a_variant_that_breaks_it_alone(self):
        alone = {variant.invariants[0] for variant in VARIANTS if len(variant.invariants) == 1}
        self.assertEqual(alone, OUTSIDE_INVARIANTS | INSIDE_INVARIANTS)


def add_test(variant):
    def test(self):
        flags = ("--config", f"variant:{variant.name}", *variant.flags)
        self.assert_found(library(f"wrong_{variant.example}"), variant.invariants, *flags)

    setattr(Wrong, f"test_{variant.example}_{variant.name.replace('-', '_')}", test)


# CI takes a sample under the sanitizers. test_causes.py holds all of them to the same.
for each in VARIANTS[::STRIDE]:
    add_test(each)
