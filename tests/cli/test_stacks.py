"""A finding's stacks and its cause, in each kind of report."""

import json
import os
import re
import subprocess
import sys
import unittest
from xml.etree import ElementTree

from command import IS_SANITIZED, CommandTest
from small_subjects import build_subject

# Each word of the settings turns on one fault.
FAULTY = r"""
#include <map>
inline bool has(const char* word) { return std::strstr(config, word) != nullptr; }
namespace {
[[noreturn]] void die() { std::abort(); }
struct Pool {
  void take_table() { cudaMalloc(&kept, 512); }  // LEAK
  void take_spare() { cudaMalloc(&kept, 1024); }
  void wait_for_room() { for (volatile int i = 0;; i = i + 1) if (i % 4 == 0) plain(); }
  void plain() { kept = nullptr; }
  void split() { die(); }
  void merge(void* pointer) { cudaFree(static_cast<char*>(pointer) + 256); }
  void* grow(size_t bytes) {
    void* first = plain_alloc(bytes);
    void* second = first != nullptr && bytes == 768 ? plain_alloc(bytes) : first;
    if (second != first && second != nullptr) cudaFree(first);
    return second;
  }
  void retire() { stale = new int[9]; delete[] stale; }
  void* kept = nullptr;
  int* stale = nullptr;
} pool;
}
void vmmref_subject_trim(int) {
  if (has("throw")) throw std::runtime_error("no");
  if (pool.stale != nullptr) pool.stale[5] = 1;
}
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  if (has("table") && bytes == 256 << 10) pool.take_table();
  if (has("spare") && bytes == 3 << 20) pool.take_spare();
  if (has("hang") && bytes == 768) pool.wait_for_room();
  if (has("split") && bytes == 768) pool.split();
  if (has("retire") && bytes == 768) pool.retire();
  void* pointer = has("grow") ? pool.grow(bytes) : plain_alloc(bytes);
  if (has("merge") && bytes == 768 && pointer != nullptr) pool.merge(pointer);
  return pointer;
}
"""
TWO_PATHS = r"""
void large_gradient() { is("free") ? (void)cudaFree((void*)256) : std::abort(); }
void small_checkpoint() { is("free") ? (void)cudaFree((void*)256) : std::abort(); }
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  if (bytes > 256) bytes > 1 << 20 ? large_gradient() : small_checkpoint();
  return plain_alloc(bytes);
}
"""
MARKUP = "<img/src=x/onerror=alert(1)>&amp;</code></li><script>alert(1)</script>[a](b){0}"
HOSTILE = rf"""
extern "C" __attribute__((visibility("hidden"))) void* hostile(size_t) asm("\"{MARKUP}\"");
void* hostile(size_t bytes) {{ return bytes == 768 ? *(void* volatile*)8 : plain_alloc(bytes); }}
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {{ return hostile(bytes); }}
"""


def functions(frames):
    return " ".join(frame["function"] for frame in frames)


class StackTest(CommandTest):
    def sweep(self, subject, config, *flags, status=1):
        program = self.program("alloc a 768\nfree a\ntrim\n")
        command = ("check", subject, "--config", config, "--sweep", program, *flags)
        return self.json(*command, status=status)["findings"]


class Stacks(StackTest):
    def test_each_kind_of_violation_names_its_function(self):
        subject = build_subject(self, FAULTY, "-g")
        causes = {
            "split": "terminates.crash.abort-0000@Pool::split",
            "hang": "terminates.hang@Pool::wait_for_room",
            "merge": "legal-calls.cuMemFree@Pool::merge",
            "throw": "failure-atomic.error@vmmref_subject_trim",
        }
        for config, cause in causes.items():
            with self.subTest(config):
                finding = self.sweep(subject, config, "--faults", "none")[0]
                self.assertEqual(finding["cause"], cause)
                self.assertIn(cause.partition("@")[2], functions(finding["stack"]))
                self.assertEqual(finding["stack"][-1]["file"], str(self.folder / "subject.cpp"))

        # A sanitized command has no quarantine.
        for finding in self.sweep(subject, "retire", "--faults", "none", status=1 - IS_SANITIZED):
            self.assertIn("Pool::retire", functions(finding["stack"]))

        finding = self.sweep(subject, "grow")[0]
        said = [stack["what"] for stack in finding["stacks"]]
        self.assertEqual(said[0], "What leaks was acquired by cuMemAlloc")
        self.assertIn("Pool::grow", functions(finding["stack"]))

    def test_two_leaks_are_two_causes_and_accepting_one_leaves_the_other(self):
        subject = build_subject(self, FAULTY, "-g")
        search = ("check", subject, "--config", "table,spare", "--faults", "none", "--seed", 1)
        search += ("--programs", 60)
        found = self.json(*search, status=1)["findings"]
        causes = {finding["cause"] for finding in found}
        self.assertEqual(causes, {"no-leak@Pool::take_table", "no-leak@Pool::take_spare"})
        frame = next(each for each in found if "table" in each["cause"])["stack"][0]
        source = (self.folder / "subject.cpp").read_text().splitlines()
        self.assertIn("// LEAK", source[frame["line"] - 1])

        accepted = self.folder / "accepted.txt"
        accepted.write_text("vmmref-accepted 1\nno-leak@Pool::take_table\n")
        found = self.json(*search, "--accepted", accepted, status=1)["findings"]
        new = {finding["cause"] for finding in found if not finding["accepted"]}
        self.assertEqual(new, {"no-leak@Pool::take_spare"})

    def test_shrinking_does_not_slide_into_another_function(self):
        subject = build_subject(self, TWO_PATHS)
        for size, function in (("4MiB", "large_gradient"), ("512", "small_checkpoint")):
            for config, what in (("free", "legal-calls.cuMemFree"), ("abort", "terminates.*")):
                sweep = ("--faults", "none", "--sweep", self.program(f"alloc a {size}\n"))
                report = self.json("check", subject, "--config", config, *sweep, status=1)
                self.assertRegex(report["findings"][0]["cause"], f"^{what}@{function}$")

    def test_a_wrong_figure_is_not_put_down_to_an_illegal_call_beside_it(self):
        stats = "void vmmref_subject_stats(int, size_t* a, size_t* r) { *a = *r = 0; }"
        subject = build_subject(self, TWO_PATHS + stats)
        causes = {each["cause"] for each in self.sweep(subject, "free", "--faults", "none")}
        self.assertEqual(causes, {"legal-calls.cuMemFree@small_checkpoint", "stats.reserved@any"})

    def test_inlined_functions_are_named_and_a_stripped_one_is_not_misnamed(self):
        def top(*flags):
            subject = build_subject(self, FAULTY, *flags)
            return self.sweep(subject, "merge", "--faults", "none")[0]["stack"][0]

        self.assertRegex(top("-g", "-O1")["function"], r"\bmerge\b")
        plain = top()
        self.assertIn("Pool::merge", plain["function"])
        self.assertEqual((plain["file"], plain["line"]), (None, None))
        self.assertRegex(top("-s")["function"], r"^libsubject\.so\+0x")

    def test_without_a_symbolizer_it_says_so_and_gives_offsets(self):
        subject = build_subject(self, FAULTY)
        command = ("check", subject, "--config", "merge", "--sweep", self.program("alloc a 768\n"))
        out, err = self.vmmref(*command, status=1, env={"PATH": ""})
        self.assertIn("binutils", err)
        self.assertIn("#0 libsubject.so+0x", out)


class Reports(StackTest):
    def setUp(self):
        super().setUp()
        self.subject = build_subject(self, HOSTILE, name="a <b> #c")
        reports = ("--html", "page.html", "--sarif", "out.sarif", "--junit", "out.xml")
        [self.finding] = self.sweep(self.subject, "", "--faults", "none", *reports)

    def test_a_function_with_markup_in_its_name_stays_text(self):
        self.assertEqual(self.finding["stack"][0]["function"], MARKUP)
        self.assertRegex(self.finding["cause"], r"^[\w.+:~-]+@[\w.+:~-]+$")
        page = ElementTree.parse(self.folder / "page.html")
        self.assertIn(MARKUP, [code.text for code in page.iter("code")])
        self.assertFalse({"script", "img"} & {element.tag for element in page.iter()})
        failure = ElementTree.parse(self.folder / "out.xml").findtext(".//failure")
        self.assertIn(MARKUP, failure)
        self.assertIn(self.finding["cause"], failure)
        self.vmmref("replay", self.finding["program"], "--subject", self.subject, status=1)

    def test_a_browser_shows_it_as_text_too(self):
        dom = self.in_browser("page.html")
        self.assertNotRegex(dom, "<(script|img)")
        self.assertIn(MARKUP.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), dom)

    def test_sarif_has_a_result_for_the_cause(self):
        [result] = json.loads((self.folder / "out.sarif").read_text())["runs"][0]["results"]
        self.assertEqual(result["partialFingerprints"], {"cause/v1": self.finding["cause"]})
        location = result["stacks"][0]["frames"][0]["location"]
        self.assertEqual(location["logicalLocations"][0]["fullyQualifiedName"], MARKUP)
        uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        self.assertEqual(uri, self.finding["program"])

    @unittest.skipUnless(os.environ.get("VMMREF_SARIF_SCHEMA"), "ci/release-tests.sh gets one")
    def test_sarif_is_valid_with_and_without_lines_and_findings(self):
        import jsonschema

        with open(os.environ["VMMREF_SARIF_SCHEMA"], encoding="utf-8") as file:
            schema = json.load(file)
        self.assertIn("2.1.0", schema["title"])
        subject = build_subject(self, FAULTY, "-g", name="with lines")
        self.sweep(subject, "merge,grow", "--sarif", "lines.sarif")
        accepting = ("--accepted", "accepted.txt", "--sarif", "accepted.sarif")
        (self.folder / "accepted.txt").write_text("vmmref-accepted 1\n*@*\n")
        self.sweep(subject, "merge", *accepting, status=0)
        self.sweep(subject, "", "--sarif", "none.sarif", status=0)
        for name in ("out", "lines", "accepted", "none"):
            jsonschema.validate(json.loads((self.folder / f"{name}.sarif").read_text()), schema)


class Regression(StackTest):
    def test_it_fails_with_the_fault_and_passes_without(self):
        faulty = build_subject(self, FAULTY, name='odd "\\ name??!')
        fixed = build_subject(self, FAULTY.replace("+ 256)", "+ 256 == 0 ? pointer : 0)"))
        [finding] = self.sweep(faulty, "merge", "--faults", "none")
        self.vmmref("shrink", finding["program"], "--subject", faulty, "-o", "small.vmm")
        for name in ("test_merge.py", "merge-test.cpp"):
            _, err = self.vmmref("regression", "small.vmm", "--subject", faulty, "-o", name)
            self.assertIn("today this test fails", err)
        (self.folder / "small.vmm").unlink()
        build = ["g++", "merge-test.cpp", "-lgtest_main", "-lgtest", "-pthread", "-o", "merge"]
        subprocess.run(build, cwd=self.folder, check=True)
        for command in ([sys.executable, "test_merge.py"], ["./merge"]):
            for more, status in (({}, 1), ({"VMMREF_SUBJECT": str(fixed)}, 0)):
                how = {"cwd": self.folder, "env": os.environ | more, "text": True}
                done = subprocess.run(command, capture_output=True, check=False, **how)
                self.assertEqual(done.returncode, status, done.stdout + done.stderr)
                said = re.search("VIOLATION of legal-calls", done.stdout + done.stderr)
                self.assertEqual(bool(said), status == 1)

    def test_an_unknown_kind_of_file_is_refused(self):
        err = self.refused("regression", self.program("alloc a 1\n"), "-o", "test.txt")
        self.assertIn(".py", err)
