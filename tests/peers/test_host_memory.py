"""A subject's use of host memory. These need a command that has no sanitizer of its own."""

import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

from peers import CommandTest

# isort: split
from small_subjects import build_subject

needs_plain_command = unittest.skipIf(
    b"__asan_report_load" in Path(os.environ["VMMREF"]).read_bytes(),
    "needs a vmmref without AddressSanitizer; ci/peers.sh has one",
)

# Each request does one thing to a host chunk of as many bytes.
CARELESS = """
#include <csignal>
#include <thread>

static void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fputs(otherwise, stderr);
  std::abort();
}

void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  if (bytes == 1 << 20) return plain_alloc(bytes);  // The closing checks ask for that.
  char* chunk = is("delete") ? new char[bytes] : static_cast<char*>(std::malloc(bytes));
  std::memset(chunk, 1, bytes);
  if (is("delete")) {
    delete[] chunk;
  } else if (is("grow") || is("shrink")) {
    const size_t kept = is("grow") ? bytes : 1;
    char* moved = static_cast<char*>(std::realloc(chunk, is("grow") ? bytes + 1 : 1));
    require(moved[0] == 1 && moved[kept - 1] == 1, "realloc lost the contents");
  } else if (is("thread")) {
    std::thread([&] { std::free(chunk); }).join();
  } else {
    std::free(chunk);
  }

  if (is("twice")) {
    // A crash handler may free memory too, as backtrace does.
    std::signal(SIGABRT, [](int) { std::free(strdup(config)); });
    std::free(chunk);
  } else if (is("write")) {
    chunk[bytes - 1] = 2;
  } else if (is("churn")) {
    // Unless chunks leave the quarantine, no address ever comes again.
    bool came_again = false;
    void* seen[64] = {};
    for (int i = 0; i < 20000 && !came_again; ++i) {
      char* next = static_cast<char*>(std::malloc(bytes));
      next[bytes / 2] = 3;
      for (void* old : seen) came_again |= old == next;
      if (i < 64) seen[i] = next;
      std::free(next);
    }
    require(came_again, "nothing came back");
  } else {
    require(std::malloc(bytes) != chunk, "handed out again");
    for (size_t i = 0; i < bytes; ++i) require(chunk[i] == '\\xa5', "not overwritten");
  }
  return plain_alloc(bytes);
}
"""

TWO_LATE_WRITES = """
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  char* volatile chunk = static_cast<char*>(std::malloc(64));
  if (bytes == 0) std::free(chunk);
  if (bytes > 4 << 20) std::free(chunk);
  chunk[40] = 1;
  return plain_alloc(bytes);
}
"""

SANITIZED = """
#include <vector>

void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  // As most allocators do, it never frees some of what it has.
  new int;
  static int calls = 0;
  if (++calls == 3) {
    std::vector<int> numbers(4, 0x7fffffff);
    volatile int* first = numbers.data();
    if (is("signed")) first[0] = first[0] + 1;
    if (is("overflow")) first[4] = 0;
    numbers.resize(100);
    if (is("stale")) first[0] = 0;
  }
  if (void* pointer = plain_alloc(bytes)) return pointer;
  throw std::runtime_error("out of memory");
}
"""
THREE_REQUESTS = "alloc a 1MiB\nalloc b 1MiB\nalloc c 1MiB\nalloc d 1TiB\n"
SEARCH = ("--seed", 1, "--seconds", 60, "--first")


class HostMemoryTest(CommandTest):
    def replay(self, subject, config, body, **options):
        program = self.program(body)
        return self.json("replay", program, "--subject", subject, "--config", config, **options)

    def crash(self, subject, config, body):
        [violation] = self.replay(subject, config, body, status=1)["violations"]
        self.assertEqual(violation["invariant"], "terminates")
        return violation["message"]


@needs_plain_command
class Quarantine(HostMemoryTest):
    SIZES = (1, 16, 24, 100, 1032, 5000, 200_000)

    def setUp(self):
        super().setUp()
        self.subject = build_subject(self, CARELESS, "-pthread")

    def test_every_freed_byte_is_overwritten_and_not_handed_out_again(self):
        body = "".join(f"alloc a{size} {size}\n" for size in self.SIZES)
        for way in ("free", "delete", "grow", "shrink", "thread"):
            with self.subTest(way):
                self.assertEqual(self.replay(self.subject, way, body)["violations"], [])

    def test_a_large_chunk_cannot_be_read_at_all(self):
        for size in ("1025KiB", "40MiB"):
            self.assertIn("Segmentation", self.crash(self.subject, "free", f"alloc a {size}\n"))

    def test_a_second_free_and_a_late_write_are_found(self):
        for size in self.SIZES:
            body = f"alloc a {size}\n"
            self.assertIn("a double free", self.crash(self.subject, "twice", body))
            self.assertIn("a write after the free", self.crash(self.subject, "write", body))

    def test_late_writes_are_told_apart_by_the_code_that_freed(self):
        subject = build_subject(self, TWO_LATE_WRITES, name="two")
        search = ("--seed", 1, "--programs", 100, "--faults", "none")
        findings = self.json("check", subject, *search, status=1)["findings"]
        places = {re.search(r"libtwo\.so:\w+", each["message"])[0] for each in findings}
        self.assertEqual(len(places), 2)

    def test_chunks_come_back_in_the_end_and_can_be_used(self):
        report = self.replay(self.subject, "churn", "alloc a 100\nalloc b 2MiB\n")
        self.assertEqual(report["violations"], [])


@needs_plain_command
class Sanitizers(HostMemoryTest):
    def build(self, compiler, *flags, name="subject"):
        return build_subject(self, SANITIZED, "-g", *flags, compiler=compiler, name=name)

    def assert_asan_works(self, subject):
        out, err = self.vmmref("check", subject, "--seed", 1, "--programs", 40)
        self.assertNotIn("Sanitizer", out + err)
        self.assertNotIn("ASan", out + err)
        summary = "SUMMARY: AddressSanitizer: heap-"
        self.assertIn(summary + "use-after-free", self.crash(subject, "stale", THREE_REQUESTS))
        wrong = ("--config", "overflow")
        [finding] = self.json("check", subject, *wrong, *SEARCH, status=1)["findings"]
        self.assertEqual(finding["invariant"], "terminates")
        self.assertIn(summary + "buffer-overflow", finding["message"])

        program = self.program(THREE_REQUESTS)
        self.vmmref("shrink", program, "--subject", subject, *wrong, "-o", "small.vmm")
        self.assertNotIn("1TiB", (self.folder / "small.vmm").read_text())
        self.vmmref("compare", program, subject)
        self.assertIn(summary, self.vmmref("compare", program, f"{subject}@stale", status=1)[0])

    def test_gccs_asan(self):
        self.assert_asan_works(self.build("g++", "-fsanitize=address"))

    def test_clangs_asan_with_no_runtime_linked(self):
        self.assert_asan_works(self.build("clang++", "-fsanitize=address"))

    def test_clangs_shared_asan(self):
        self.assert_asan_works(self.build("clang++", "-fsanitize=address", "-shared-libasan"))

    def test_asan_in_a_dependency_of_the_subject(self):
        inner = self.build("g++", "-fsanitize=address", name="inner")
        outer = build_subject(self, "", "-Wl,--no-as-needed", inner)
        self.assertEqual(self.replay(outer, "none", THREE_REQUESTS)["ooms"], 1)

    def test_undefined_behaviour_is_a_finding(self):
        for compiler in ("g++", "clang++"):
            for checks in ("undefined", "address,undefined"):
                with self.subTest(compiler, checks=checks):
                    subject = self.build(compiler, f"-fsanitize={checks}")
                    self.assertEqual(self.replay(subject, "none", THREE_REQUESTS)["ooms"], 1)
                    message = self.crash(subject, "signed", THREE_REQUESTS)
                    self.assertIn("signed integer overflow", message)

    def test_a_runtime_that_is_missing_is_named_with_what_to_do(self):
        subject = self.build("clang++", "-fsanitize=address", "-shared-libasan")
        replay = ("replay", self.program(THREE_REQUESTS), "--subject", subject)
        error = self.refused(*replay, env={"PATH": "/nowhere", "CXX": ""})
        self.assertRegex(error, r"libclang_rt\.asan.* cannot be found.* CXX.* LD_PRELOAD")
        self.vmmref(*replay, env={"PATH": "/nowhere", "CXX": shutil.which("clang++")})
        name = error.partition("shared runtime ")[2].split()[0]
        runtime = subprocess.check_output(["clang++", f"-print-file-name={name}"], text=True)
        self.vmmref(*replay, env={"PATH": "/nowhere", "CXX": "", "LD_PRELOAD": runtime.strip()})

    def test_two_runtimes_of_asan_are_refused(self):
        first = self.build("g++", "-fsanitize=address", name="first")
        second = self.build("clang++", "-fsanitize=address", "-shared-libasan")
        error = self.refused("compare", self.program(THREE_REQUESTS), first, second)
        self.assertIn("can have only one", error)
