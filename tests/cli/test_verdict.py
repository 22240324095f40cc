"""What the exit status and the report of a check claim."""

import json
import os
import resource
import signal
import subprocess
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

from command import PROGRAMS, CommandTest
from small_subjects import build_subject

PLAIN = "void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) { return plain_alloc(bytes); }"

CRASHES = """
volatile int* volatile null = nullptr;
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  void* pointer = plain_alloc(bytes);
  if (bytes == 0 && !is("big")) null[0] = 1;
  if (bytes > 4 << 20 && pointer != nullptr) {
    if (is("field") || is("big")) null[2] = 1;
    if (is("same-address")) null[0] = 2;
  }
  return pointer;
}
"""

HELPED = """
[[gnu::noinline]] static void die(const char* why) { std::fputs(why, stderr); std::abort(); }
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  static int calls = 0;
  if (is("always") && ++calls == 2) die("pool.cpp:7: check failed");
  if (bytes == 7) *reinterpret_cast<volatile int*>(0xa5a5a5a5a5a5a5a5) = 0;
  if (bytes == 0) die("pool.cpp:10: check failed");
  if (bytes >> 40 == 0 && bytes > 4 << 20) die("pool.cpp:99: check failed");
  return plain_alloc(bytes);
}
"""

GIVES_UP = """
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  if (bytes == 0 && is("zero")) std::abort();
  void* pointer = plain_alloc(bytes);
  if (pointer == nullptr && bytes != 0 && is("abort")) std::abort();
  if (pointer == nullptr && bytes != 0 && is("segv")) *static_cast<volatile int*>(pointer) = 0;
  return pointer;
}
"""


def handles(process, number):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> (number - 1) & 1


class TooLittle(CommandTest):
    def test_a_few_programs_are_no_pass(self):
        for flags in (("--programs", 31), ("--seconds", 0)):
            out, err = self.vmmref("check", "reference", *flags, "--junit", "r.xml", status=2)
            self.assertIn("this is no pass: only", err)
            self.assertNotIn("no findings", out)
            self.assertEqual(ElementTree.parse(self.folder / "r.xml").getroot().get("errors"), "1")
        self.assertIsNone(self.json("check", "reference", "--programs", 32)["incomplete"])

    def test_nor_is_a_sweep_that_is_cut_short_or_has_nothing_to_fail(self):
        sweep = ("check", "reference", "--sweep")
        cut = self.json(*sweep, PROGRAMS / "oom-after-compaction.vmm", "--programs", 40, status=2)
        self.assertIn("not finished", cut["incomplete"])
        self.assertIn(
            "nothing to sweep", self.json(*sweep, self.program(""), status=2)["incomplete"]
        )

    def test_seconds_must_be_a_length_of_time(self):
        for text in ("nan", "-nan", "inf", "-1", "1e99", "soon"):
            self.assertIn("--seconds", self.refused("check", "reference", f"--seconds={text}"))

    def test_a_count_out_of_range_is_refused_with_the_range(self):
        for flag in ("--programs=0", "--programs=-1", "--seed=-1", f"--seed={2**64}"):
            self.assertIn(f"to {2**64 - 1}", self.refused("check", "reference", flag))

    def test_a_signal_ends_it_with_its_own_status_unless_there_is_a_finding(self):
        wrong = build_subject(self, CRASHES)
        for subject, number, status in (
            ("reference", signal.SIGTERM, 143),
            ("reference", signal.SIGINT, 130),
            (wrong, signal.SIGTERM, 1),
        ):
            command = [os.environ["VMMREF"], "check", subject, "--seconds", "600", "--json"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, cwd=self.folder, **pipes) as check:
                while not handles(check, number) or (
                    status == 1 and not any(self.folder.glob("*/*.vmm"))
                ):
                    time.sleep(0.02)
                check.send_signal(number)
                self.assertIn("signal", json.load(check.stdout)["incomplete"])
            self.assertEqual(check.returncode, status)

    def test_our_own_lack_of_host_memory_is_no_finding(self):
        def replay(body, most_bytes):
            return subprocess.run(
                [os.environ["VMMREF"], "replay", self.program(body), "--subject", subject],
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes)),
                capture_output=True,
                text=True,
                check=False,
            )

        subject = build_subject(self, PLAIN)
        if replay("alloc a 1", 1 << 30).returncode != 0:
            raise unittest.SkipTest("AddressSanitizer needs more addresses than the limit allows")
        many = "capacity 2TiB\n" + "".join(f"alloc a{i} 1\n" for i in range(200_000))
        done = replay(many, 240 << 20)
        self.assertEqual((done.returncode, done.stdout), (2, ""))
        self.assertIn("too little memory", done.stderr)


class Scope(CommandTest):
    def test_each_report_says_what_was_judged_skipped_and_excused(self):
        subject = build_subject(self, PLAIN)
        program = self.program("alloc a 2MiB\nfail cuMemFree 1\nfree a\n")
        commands = (
            ("replay", program, "--subject", subject),
            ("compare", program, subject),
            ("check", subject, "--sweep", program, "--junit", "r.xml"),
        )
        for command in commands:
            report = self.json(*command)
            report = report.get("subjects", [report])[-1]
            self.assertGreater(min(report["judged"]["disjoint"], report["faults_fired"]), 0)
            self.assertEqual(report["judged"]["stats"], 0)
            self.assertIn({"check": "stats", "needs": "vmmref_subject_stats"}, report["skipped"])
            self.assertEqual(
                [(e["call"], e["most_bytes"]) for e in report["excused"]], [("cuMemFree", 2 << 20)]
            )
        junit = ElementTree.parse(self.folder / "r.xml").findtext("system-out")
        for text in (junit, *(self.vmmref(*command)[0] for command in commands)):
            for words in (
                "Times judged: disjoint",
                "Skipped: stats",
                "Excused: up to 2MiB",
                "Ran: ",
            ):
                self.assertIn(words, text)


class EmptyBlocks(CommandTest):
    def test_one_that_is_live_may_hold_memory(self):
        source = "void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {"
        subject = build_subject(self, source + "return plain_alloc(bytes + (2 << 20) - 256); }")
        program = self.program("capacity 2MiB\nalloc a 0\nalloc b 256\nexpect oom\n")
        self.vmmref("replay", program, "--subject", subject)


class Crashes(CommandTest):
    def ids(self, config, *flags, status=1):
        search = ("--seed", 1, "--programs", 150, "--faults", "none", "--config", config)
        findings = self.json("check", self.subject, *search, *flags, status=status)["findings"]
        return {finding["id"]: finding["accepted"] for finding in findings}

    def test_an_accepted_one_hides_no_other_and_outlives_a_rebuild(self):
        self.subject = build_subject(self, CRASHES)
        first = "terminates.crash.in-alloc-null-0"
        self.assertEqual(
            self.ids("one", "--accepted", "a.txt", "--update-accepted", status=0), {first: False}
        )
        self.subject = build_subject(self, "int shifts_the_code() { return 1; }" + CRASHES, "-O1")
        self.assertEqual(self.ids("one", "--accepted", "a.txt", status=0), {first: True})
        self.assertEqual(
            self.ids("field", "--accepted", "a.txt"),
            {first: True, "terminates.crash.in-alloc-null-8": False},
        )
        self.assertEqual(
            self.ids("same-address", "--accepted", "a.txt"), {first: True, first + "-2": False}
        )

    def test_aborts_through_one_helper_are_told_apart_by_the_lines_that_they_name(self):
        self.subject = build_subject(self, HELPED)
        first, second = sorted(self.ids("none"))
        self.assertEqual(second, first + "-2")

    def test_a_pointer_from_freed_memory_is_not_taken_for_null(self):
        replay = ("replay", self.program("alloc a 7"), "--subject", build_subject(self, HELPED))
        [violation] = self.json(*replay, status=1)["violations"]
        self.assertIn("freed memory", violation["message"])

    def test_accepting_what_ends_nearly_every_program_is_warned_of(self):
        self.subject = build_subject(self, HELPED)
        (self.folder / "a.txt").write_text("vmmref-accepted 1\nterminates.*\n")
        search = ("--seed", 1, "--programs", 40, "--config", "always", "--accepted", "a.txt")
        self.assertIn("may hide others", self.vmmref("check", self.subject, *search)[1])

    def test_a_file_from_before_crashes_were_told_apart_still_matches(self):
        self.subject = build_subject(self, CRASHES)
        (self.folder / "a.txt").write_text("vmmref-accepted 1\nterminates.crash\n")
        self.assertEqual(list(self.ids("big", "--accepted", "a.txt", status=0).values()), [True])

    def test_a_limit_excuses_what_it_declares_and_nothing_else(self):
        self.subject = build_subject(self, GIVES_UP)
        for config, limit in (
            ("zero", "no-zero-size"),
            ("abort", "abort-on-oom"),
            ("abort", "abort-on-error"),
        ):
            self.assertTrue(self.ids(config))
            search = ("--seed", 1, "--programs", 120, "--config", config, "--limits", limit)
            report = self.json("check", self.subject, *search)
            self.assertEqual(report["faults_fired"] == 0, config == "abort")
        self.assertTrue(self.ids("segv", "--limits", "abort-on-error"))
        self.assertTrue(self.ids("zero", "--limits", "abort-on-error"))
