"""Runs the vmmref that CTest names in $VMMREF."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRACES = ROOT / "traces"
PROGRAMS = ROOT / "tests" / "programs"
_COMMAND = Path(os.environ.get("VMMREF", os.devnull))
IS_SANITIZED = b"__asan_report_load" in _COMMAND.read_bytes()

# Subjects crash on purpose, and a sanitized command would take 0.1 s to symbolize each crash.
os.environ["ASAN_OPTIONS"] = "handle_segv=0:" + os.environ.get("ASAN_OPTIONS", "")
# A background job or nohup ignores these, and so would the commands that the tests send them to.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
# Of a long list of subjects, each push tries one in so many.
STRIDE = int(os.environ.get("VMMREF_VARIANT_STRIDE", "1"))


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


# What is skipped for an allocator that only allocates, frees, trims and compacts.
FURTHER_CHECKS = {
    "graph",
    "asleep",
    "streams that are destroyed",
    "resizing",
    "sharing",
    "use from a peer",
    "pool scopes",
    "pools that lend",
    "changes of settings",
    "threads",
}


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def vmmref(self, *arguments, status=0, stdin=b"", env=None):
        done = subprocess.run(
            [os.environ["VMMREF"], *map(str, arguments)],
            input=stdin,
            capture_output=True,
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            check=False,
        )
        out, err = done.stdout.decode(), done.stderr.decode()
        self.assertEqual(done.returncode, status, out + err)
        return out, err

    def json(self, *arguments, **options):
        return json.loads(self.vmmref(*arguments, "--json", **options)[0])

    def check_until(self, is_enough, *arguments):
        """Searches until the saved programs are enough, so a slow machine only takes longer."""
        out = Path(tempfile.mkdtemp(dir=self.folder))
        command = [os.environ["VMMREF"], "check", *map(str, arguments), "--seed", "1"]
        command += ["--seconds", "300", "--out", out, "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=self.folder, **pipes) as check:
            while check.poll() is None and not is_enough(list(out.glob("*.vmm"))):
                time.sleep(0.05)
            check.send_signal(signal.SIGINT)
            return [out / finding["program"] for finding in json.load(check.stdout)["findings"]]

    def refused(self, *arguments, **options):
        out, err = self.vmmref(*arguments, status=2, **options)
        self.assertEqual(out, "")
        return err

    def in_browser(self, name):
        """The document as Chromium has built it."""
        if not shutil.which("chromium"):
            self.skipTest("needs chromium")
        command = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
        command += [f"--user-data-dir={self.folder}/profile", "--dump-dom"]
        command.append((self.folder / name).as_uri())
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)

    def program(self, body):
        path = self.folder / "program.vmm"
        path.write_text("vmmref-program 1\n" + body)
        return path
