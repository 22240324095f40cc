"""The parts of ci/mutate.py and ci/coverage.py that need no compiler."""

import sys
import tempfile
import time
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "ci"))

from coverage import gaps
from mutate import Verdict, targets_met
from mutate_faults import BEYOND_THE_MODEL, FAULTS, THREAD_FAULTS, Fault
from mutate_layers import Layer, Run, run
from mutate_source import ALWAYS_HOLDS, changed_lines, from_fault, mechanical, silenced
from mutate_tree import ALLOCATOR, MONITORS, ROOT, SetupError, Tree


def changes(source: str) -> list[str]:
    return [new.strip() for _, new in changed_lines(source)]


def failure_of_scripts(*scripts: str, limit_seconds: float = 60) -> str:
    commands = tuple(("sh", "-c", script) for script in scripts)
    return run(Layer("shell", True, (), commands), limit_seconds).failure


class KnownFaultsTest(unittest.TestCase):
    def test_each_still_applies_to_the_allocator(self) -> None:
        sources = ALLOCATOR.sources()
        for fault in FAULTS + THREAD_FAULTS:
            self.assertNotEqual(from_fault(fault, sources).text, sources[fault.file])
            if fault.program:
                self.assertTrue((ROOT / "tests/programs" / fault.program).is_file())

    def test_those_beyond_the_model_are_known(self) -> None:
        self.assertLess(set(BEYOND_THE_MODEL), {fault.name for fault in FAULTS})

    def test_one_that_matches_never_or_twice_is_an_error(self) -> None:
        for source in ("g();", "f(); f();"):
            with self.assertRaisesRegex(SetupError, "stale no longer applies"):
                from_fault(Fault("stale", "a.cpp", "f();", ""), {"a.cpp": source})

    def test_the_new_text_may_hold_the_old(self) -> None:
        mutant = from_fault(Fault("more", "a.cpp", "f();", "@ g();"), {"a.cpp": "{ f(); }"})
        self.assertEqual(mutant.text, "{ f(); g(); }")


class MechanicalTest(unittest.TestCase):
    def test_operators_are_changed_one_at_a_time(self) -> None:
        self.assertEqual(changes("a < b && c"), ["a <= b && c", "a >= b && c", "a < b || c"])

    def test_comments_strings_and_templates_are_left_alone(self) -> None:
        self.assertEqual(changes('std::map<A, B> f(T&& t, "a < b");  // x == y'), [])

    def test_only_whole_statements_are_dropped(self) -> None:
        source = "void f() {\n  int a = 0;\n  g(a,\n    b);\n  h(a);\n  return a;\n}"
        self.assertEqual(list(changed_lines(source)), [(4, ";")])

    def test_the_order_depends_on_the_seed_and_not_on_line_numbers(self) -> None:
        source = "\n".join(f"a == {number}" for number in range(20))

        def order(text: str, seed: int) -> list[str]:
            return [mutant.change for mutant in mechanical({"a.cpp": text}, seed)]

        self.assertEqual(order(source, 1), order("// A new line.\n" + source, 1))
        self.assertNotEqual(order(source, 1), order(source, 2))

    def test_equal_lines_give_separate_mutants(self) -> None:
        self.assertEqual(len(mechanical({"a.cpp": "a == b\na == b"}, 1)), 2)


class SilencedTest(unittest.TestCase):
    def test_each_call_gives_one_mutant_that_keeps_its_arguments(self) -> None:
        first, second = silenced({"a.cpp": "require(a, b);\nif (c) return require(\n  d, e);"})
        self.assertEqual((first.name, second.name), ("a.cpp:1:require", "a.cpp:2:require"))
        self.assertEqual(first.text, f"{ALWAYS_HOLDS}a, b);\nif (c) return require(\n  d, e);")
        self.assertEqual(second.text, f"require(a, b);\nif (c) return {ALWAYS_HOLDS}\n  d, e);")

    def test_the_definition_comments_and_other_names_are_left_alone(self) -> None:
        source = 'void require(bool);  // require(a)\nrequire_more("require(b)"); my_require(c);'
        self.assertEqual(silenced({"a.h": source}), [])

    def test_the_monitors_include_those_in_folders(self) -> None:
        files = {mutant.file for mutant in silenced(MONITORS.sources())}
        self.assertLessEqual({"disjoint.cpp", "listed/tiling.cpp"}, files)


class RunTest(unittest.TestCase):
    def test_each_way_of_failing_is_named(self) -> None:
        self.assertEqual(failure_of_scripts("true", "true"), "")
        self.assertEqual(failure_of_scripts("true", "false", "true"), "failure")
        self.assertEqual(failure_of_scripts("kill -ABRT $$"), "crash")
        self.assertEqual(failure_of_scripts("exec sleep 60", limit_seconds=0.1), "timeout")

    def test_a_run_stops_at_its_first_finding(self) -> None:
        script = "mkdir found; touch found/free-index.vmm; exec sleep 600"
        self.assertEqual(failure_of_scripts(script), "free-index")

    def test_a_run_that_is_stopped_leaves_no_child(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            late = Path(folder) / "late"
            script = f"(sleep 0.5; touch {late}) & mkdir found; touch found/stats.vmm; wait"
            self.assertEqual(failure_of_scripts(script), "stats")
            time.sleep(1)
            self.assertFalse(late.exists())

    def test_the_copy_is_restored_after_an_error(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            tree = Tree(Path(folder), 1, MONITORS)
            path = tree.source / MONITORS.folder / "inside/a.cpp"
            path.parent.mkdir(parents=True)
            path.write_text("right")
            with self.assertRaises(SetupError), tree.changed("inside/a.cpp", "wrong"):
                self.assertEqual(path.read_text(), "wrong")
                raise SetupError
            self.assertEqual(path.read_text(), "right")


class TargetsTest(unittest.TestCase):
    generated = Verdict(Layer("check", True, (), ()), Run(1, "crash"))
    written = Verdict(Layer("programs", False, (), ()), Run(1, "crash"))
    survived = Verdict(None, Run(0))

    def test_a_known_fault_must_fall_to_a_generated_layer(self) -> None:
        self.assertTrue(targets_met([self.generated], []))
        self.assertFalse(targets_met([self.generated, self.written], []))
        self.assertFalse(targets_met([self.survived], []))

    def test_no_silenced_require_may_survive(self) -> None:
        self.assertTrue(targets_met([], [], [self.written, self.generated]))
        self.assertFalse(targets_met([], [], [self.written] * 99 + [self.survived]))

    def test_one_mechanical_mutant_in_twenty_may_survive(self) -> None:
        self.assertTrue(targets_met([], [self.written] * 19 + [self.survived]))
        self.assertFalse(targets_met([], [self.written] * 18 + [self.survived]))

    def test_coverage_lists_lines_and_branches_that_never_ran(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "a.cpp"
            path.write_text("f();\nif (a)\n  g();\n")
            lcov = f"SF:{path}\nDA:1,10\nDA:2,1\nDA:3,0\nBRDA:2,0,0,0\nBRDA:2,0,1,1\n"
            self.assertEqual(gaps(lcov), ["branch a.cpp:2: if (a)", "line   a.cpp:3: g();"])
