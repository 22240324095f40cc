"""Nothing that the command writes may cost the user a file, and a signal leaves nothing behind."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

from command import CommandTest
from small_subjects import build_subject

CRASHES = """
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  if (bytes == 0 && is("zero")) std::abort();
  if (bytes > 4 << 20 && is("null")) *static_cast<volatile int*>(nullptr) = 0;
  return plain_alloc(bytes);
}
"""
SEARCH = ("--seed", 1, "--programs", 100, "--faults", "none")


def ends(process):
    for _ in range(500):
        try:
            if Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False


class Files(CommandTest):
    def start(self, *arguments, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        return subprocess.Popen(
            [os.environ["VMMREF"], *map(str, arguments)], cwd=self.folder, **options
        )

    def page_to(self, path, **options):
        return self.start(
            "explain", self.program("alloc a 1"), "--no-torch", "--html", path, **options
        ).wait()

    def test_a_report_is_added_to_a_log_that_is_open(self):
        log = self.folder / "log"
        for name, stream in (
            ("/dev/stdout", "stdout"),
            ("log", "stdout"),
            ("/dev/stderr", "stderr"),
            ("/dev/fd/", "pass_fds"),
        ):
            log.write_text("earlier\n")
            with log.open("a") as file:
                is_other = stream == "pass_fds"
                path = name + str(file.fileno()) * is_other
                self.assertEqual(
                    self.page_to(path, **{stream: [file.fileno()] if is_other else file}), 0
                )
                file.write("later\n")
            self.assertRegex(log.read_text(), r"(?s)^earlier\n<!DOCTYPE.*</html>.*later\n$", name)

    def test_a_file_keeps_its_mode_and_its_links(self):
        page, link, twin = (self.folder / name for name in ("page", "link", "twin"))
        link.symlink_to("page")
        self.page_to(link)
        page.chmod(0o640)
        for has_twin in (False, True):
            page.write_text("old " * 99_999)
            has_twin and twin.hardlink_to(page)
            self.page_to(link)
            self.assertEqual((link.is_symlink(), page.stat().st_mode & 0o777), (True, 0o640))
            self.assertRegex(
                (twin if has_twin else page).read_text(), r"(?s)^<!DOCTYPE.*</html>\n$"
            )

    def test_a_write_that_fails_leaves_the_old_file_and_no_other(self):
        (self.folder / "page").write_text("old")
        status = self.page_to(
            "page", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
        )
        self.assertNotEqual(status, 0)
        self.assertEqual((self.folder / "page").read_text(), "old")
        self.assertCountEqual(os.listdir(self.folder), ["page", "program.vmm"])

    def test_no_output_may_be_an_input_or_another_output(self):
        program = self.program("alloc a 1")
        for name in ("subject.py", "accepted"):
            (self.folder / name).write_text("mine")
        (self.folder / "link").symlink_to(program)
        for command in (
            ("check", "reference", "--sweep", program, "--junit", "link"),
            ("check", "reference", "--accepted", "accepted", "--sarif", "./accepted"),
            ("check", "reference", "--accepted", "new", "--update-accepted", "--html", "./new"),
            ("check", "reference", "--junit", "report", "--html", "report"),
            ("check", "python:subject.py", "--html", "subject.py"),
            ("regression", program, "--subject", "python:subject.py", "-o", "subject.py"),
            ("shrink", program, "--subject", "accepted", "-o", "accepted"),
            ("replay", program, "--export-snapshot", "link"),
        ):
            self.assertIn("would be lost", self.refused(*command))
        with program.open() as given:
            self.assertEqual(
                self.start("explain", "-", "--no-torch", "--html", program, stdin=given).wait(), 2
            )
        self.assertIn("is a folder", self.refused("check", "reference", "--junit", "."))

    def test_a_finding_does_not_replace_the_program_that_is_swept(self):
        check = ("check", build_subject(self, CRASHES), "--config", "null", "--faults", "none")
        [finding] = self.json(*check, "--sweep", self.program("alloc a 5MiB"), status=1)["findings"]
        saved = self.folder / finding["program"]
        saved.write_text(annotated := saved.read_text() + "# my notes\n")
        self.vmmref(*check, "--sweep", saved, status=1)
        self.assertEqual(saved.read_text(), annotated)

    def test_an_accepted_file_keeps_its_bytes_and_its_style(self):
        check = (
            "check",
            build_subject(self, CRASHES),
            *SEARCH,
            "--config",
            "zero",
            "--accepted",
            "a",
        )
        path = self.folder / "a"
        for encoding, end in (("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\r")):
            path.write_bytes(old := f"vmmref-accepted 1{end}# na\xefve".encode(encoding))
            self.vmmref(*check, "--update-accepted")
            self.assertTrue(path.read_bytes().startswith(old))
            self.assertRegex(
                path.read_bytes().decode(encoding), f"ve{end}terminates[^\r\n]*{end}\\Z"
            )
            self.vmmref(*check)

    def test_two_updates_at_once_lose_no_entry(self):
        check = (
            "check",
            build_subject(self, CRASHES),
            "--faults",
            "none",
            "--accepted",
            "a",
            "--update-accepted",
        )
        both = [
            self.start(*check, "--seconds", 2, "--config", name, "--out", name)
            for name in ("zero", "null")
        ]
        self.assertEqual([each.wait() for each in both], [0, 0])
        for name in ("zero", "null"):
            self.vmmref(*check[:-1], "--seed", 1, "--programs", 100, "--config", name)

    def test_a_signal_leaves_no_process_and_no_file(self):
        scratch, noted = self.folder / "tmp", self.folder / "pid"
        scratch.mkdir()
        slow = self.folder / "slow"
        slow.write_text(f'#!/bin/sh\nsleep 600 &\necho $! >"{noted}"\nwait\n')
        slow.chmod(0o755)
        (self.folder / "cub/include/cub").mkdir(parents=True)
        (self.folder / "cub/include/cub/version.cuh").write_text("#define CUB_VERSION 300001\n")
        for name in ("cub/util_allocator.cuh", "cuda_runtime_api.h", "cuda_runtime.h", "cuda.h"):
            (self.folder / "cub/include" / name).touch()
        environment = {
            **os.environ,
            "TMPDIR": str(scratch),
            "VMMREF_CACHE": str(scratch),
            "CXX": str(slow),
        }
        for command in (("run", "--sweep", "--", slow), ("check", "cub:cub")):
            for number in (signal.SIGTERM, signal.SIGHUP):
                noted.write_text("")
                child = self.start(*command, env=environment)
                while not noted.read_text() and child.poll() is None:
                    time.sleep(0.02)
                child.send_signal(number)
                self.assertIn(child.wait(), (-number, 128 + number), command)
                self.assertTrue(ends(int(noted.read_text())))
                self.assertEqual(os.listdir(scratch), [])

    def test_a_sweep_ends_a_worker_that_has_left_its_group(self):
        worker = "import ctypes, os, time; os.setsid(); ctypes.CDLL('libcuda.so.1').cuInit(0); "
        worker += "print(os.getpid(), flush=True); time.sleep(600)"
        script = 'rm -f pid; "$0" -c "$1" >pid & until [ -s pid ]; do sleep 0.02; done'
        self.start("run", "--sweep", "--", "sh", "-c", script, sys.executable, worker).wait()
        self.assertTrue(ends(int((self.folder / "pid").read_text())))

    def test_no_binary_looks_for_libraries_in_the_working_folder(self):
        command = Path(os.environ["VMMREF"])
        libraries = [
            *command.parent.glob("lib/vmmref/**/*.so*"),
            *command.parent.glob("../lib/vmmref/**/*.so*"),
        ]
        self.assertGreater(len(libraries), 5)
        for binary in (command, *libraries):
            for line in subprocess.check_output(
                ["readelf", "--dynamic", binary], text=True
            ).splitlines():
                for entry in line.partition("[")[2][:-1].split(":") if "PATH)" in line else ():
                    self.assertRegex(entry, r"^(/|\$ORIGIN)", binary)
