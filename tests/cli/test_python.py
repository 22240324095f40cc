"""Subjects that are written in Python, and the ready-made ones as far as they need no package."""

import os

from command import ROOT, CommandTest

BUCKETS = (ROOT / "examples/subjects/buckets.py").read_text()
PLAIN = """
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
live = {}
def alloc(size, device, stream):
    pointer = ctypes.c_uint64()
    if size and not cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)):
        live[pointer.value] = (size, device)
    return pointer.value
def free(pointer, size, device, stream):
    del live[pointer]
    cuda.cuMemFree_v2(ctypes.c_uint64(pointer))
def trim(device): pass
"""
RESIZE = """
def resize(pointer, old, new, device, stream):
    if moved := alloc(new, device, stream):
        words = map(ctypes.c_uint64, (moved, pointer, min(old, new), stream))
        cuda.cuMemcpyDtoDAsync_v2(*words)
        free(pointer, old, device, stream)
    return moved
"""
COUNTS = "import os\nwith open('imports', 'a') as log: log.write('x')\n"
QUICK = ("--programs", 40, "--seed", 1, "--faults", "none")


class PythonTest(CommandTest):
    def module(self, text, name="pool.py"):
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return f"python:{name}"

    def finding(self, text, *flags):
        flags = ("--seed", 1, "--seconds", 120, "--first", *flags)
        return self.json("check", self.module(text), *flags, status=1)["findings"][0]

    def violation(self, text, body="alloc a 1MiB\nfree a\n"):
        report = self.json("replay", self.program(body), "--subject", self.module(text), status=1)
        return report["violations"][0]


class Module(PythonTest):
    def test_the_example_passes_and_a_mistake_in_it_is_found_in_its_function(self):
        self.vmmref("check", self.module(BUCKETS), "--programs", 100, "--seed", 1)
        finding = self.finding(BUCKETS.replace("bucket and not cuda", "bucket[1:] and not cuda"))
        self.assertEqual(finding["cause"], "no-leak@grow")
        line = BUCKETS[: BUCKETS.index("cuda.cuMemAlloc_v2")].count("\n") + 1
        frames = [(each["function"], each["file"], each["line"]) for each in finding["stack"]]
        self.assertEqual(frames[0], ("grow", str(self.folder.resolve() / "pool.py"), line))
        self.assertEqual([frame[0] for frame in frames], ["grow", "alloc"])
        self.vmmref("replay", finding["program"], "--subject", "python:pool.py", status=1)

    def test_it_is_imported_once_and_what_it_prints_is_not_in_the_report(self):
        subject = self.module(COUNTS + PLAIN + "cuda.cuInit(0)\nprint('hello')\n")
        self.assertEqual(self.json("check", subject, *QUICK, "--jobs", 2)["findings"], [])
        self.assertEqual((self.folder / "imports").read_text(), "x")

    def test_one_that_uses_its_device_or_a_thread_at_once_is_imported_for_each_program(self):
        self.module(COUNTS, "helper.py")
        sized = """
total = ctypes.c_size_t()
cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0)
def init(config): assert total.value == 6 << 20
"""
        threaded = """
import queue, threading
asked = queue.Queue()
threading.Thread(target=lambda: asked.task_done() if asked.get() else 0, daemon=True).start()
def init(config): asked.put(1), asked.join()
"""
        for text in (sized, threaded):
            subject = self.module("import helper" + PLAIN + text)
            program = self.program("capacity 6MiB\nalloc a 1MiB\nexpect ok\n")
            _, err = self.vmmref("replay", program, "--subject", subject)
            self.assertEqual(err.count("each program imports it again"), 1)
        # What it imports is not: once to learn this, and once for all programs.
        self.assertEqual((self.folder / "imports").read_text(), "xx" * 2)

    def test_an_exception_has_its_traceback(self):
        text = PLAIN.replace("del live[pointer]", "forget(pointer)")
        finding = self.finding(text + "def forget(pointer): live.pop(pointer + 1)\n")
        self.assertRegex(
            finding["message"],
            r"KeyError: \d+; raised in forget at pool.py:14, called by free at pool.py:11$",
        )
        self.assertEqual(finding["cause"], "failure-atomic.error@forget")

    def test_so_has_one_from_a_destructor_and_one_that_passes_for_an_oom(self):
        text = PLAIN + "class Block:\n    def __del__(self): live[0]\ndef free(*_): Block()\n"
        self.assertIn("KeyError: 0; raised in Block.__del__", self.violation(text)["message"])
        text = PLAIN.replace(
            "    pointer = c",
            "    if not live.pop('ready', 0): live['ready'] = [].remove(live.update(ready=1))\n"
            "    pointer = c",
        )
        self.assertIn("ValueError: list.remove", self.violation(text)["message"])

    def test_what_it_prints_is_shown_on_request(self):
        subject = self.module(PLAIN + "def trim(device): print('trimming')\n")
        command = ("replay", self.program("trim\n"), "--subject", subject)
        self.assertEqual(self.vmmref(*command)[1], "")
        self.assertIn("trimming", self.vmmref(*command, "--show-output")[1])

    def test_a_slip_in_alloc_is_an_error_and_a_refusal_is_an_oom(self):
        for body, words in [
            ("return undefined", "NameError"),
            ("assert size < 10", "AssertionError"),
            ("return 'pointer'", "in calling alloc, or in reading its result"),
        ]:
            violation = self.violation(PLAIN + f"def alloc(size, device, stream): {body}\n")
            self.assertEqual(violation["invariant"], "failure-atomic")
            self.assertIn(words, violation["message"])
        self.assertIn("takes 1", self.violation(PLAIN + "def free(pointer): pass\n")["message"])
        for error in ("MemoryError", "RuntimeError('no room')"):
            subject = self.module(PLAIN + f"def alloc(*_): raise {error}\n", "assert.py")
            self.vmmref("replay", self.program("alloc a 1MiB\nexpect oom\n"), "--subject", subject)

    def test_an_exit_a_crash_and_a_hang_are_findings(self):
        message = self.violation(PLAIN + "def free(*_): raise SystemExit('gone')\n")["message"]
        self.assertIn("ended the process with status 1: gone", message)
        for body, cause in [("ctypes.string_at(8)", "crash"), ("while True: pass", "hang")]:
            finding = self.finding(PLAIN + f"def free(*_):\n    {body}\n", "--faults=none")
            self.assertRegex(finding["cause"], rf"^terminates\.{cause}")
            self.assertIn("free", [each["function"] for each in finding["stack"]])

    def test_every_kind_of_result_reaches_its_monitor(self):
        right = (
            PLAIN
            + """
def init(config): return 0 if config == "größe" else 1
def limits(): return "no-zero-size"
def claims(): return "deterministic"
def blocks(device): return sorted((p, n, 1) for p, (n, d) in live.items() if d == device)
def segments(device): return (block[:2] for block in blocks(device))
def stats(device): return [sum(block[1] for block in blocks(device))] * 2
"""
        )
        report = self.json("check", self.module(right), *QUICK, "--config", "größe")
        for invariant in ("stats", "tiling", "handles", "deterministic"):
            self.assertGreater(report["judged"][invariant], 0, invariant)
        self.assertIn("returned 1", self.refused("check", "python:pool.py"))
        body = "config größe\nalloc a 1MiB\n"
        for old, new, invariant in [
            ("(p, n, 1)", "(p, n, 0)", "handles"),
            ("] * 2", ", 0]", "stats"),
        ]:
            self.assertEqual(self.violation(right.replace(old, new), body)["invariant"], invariant)

    def test_a_module_that_does_not_load_is_bad_input(self):
        for text, words in [
            ("import missing_package", 'pool.py", line 1, in <module>'),
            ("def alloc(:", "SyntaxError"),
            ("raise SystemExit(0)", "SystemExit"),
            ("raise ValueError('\\x1b[2J')", "ValueError"),
            ("import ctypes; ctypes.string_at(8)", "it crashed or ended the process"),
            ("import ctypes; ctypes.CDLL(None).exit(1)", "it crashed or ended the process"),
            ("import os; os._exit(0)", "it crashed or ended the process"),
            (PLAIN + "def resize(*_): int('x')", "first resize"),
            ("def alloc(): pass", "has no function named free"),
            (PLAIN + "alloc(256, 0, 0); undefined", "NameError"),
            (PLAIN.encode("utf-16"), "cannot import"),
        ]:
            err = self.refused("check", self.module(text))
            self.assertIn(words, err)
            self.assertNotIn("\x1b", err)
        self.assertIn("there is no file 'absent.py'", self.refused("check", "python:absent.py"))
        self.assertIn("python:pool.py", self.refused("check", "pool.py"))

    def test_a_module_may_be_saved_and_named_as_python_allows(self):
        text = b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode()
        self.vmmref("replay", self.program("alloc a 1\n"), "--subject", self.module(text, "a b:c"))
        self.assertEqual(list(self.folder.glob("__pycache__")), [])

    def test_two_are_compared(self):
        subjects = self.module(PLAIN), self.module(BUCKETS, "buckets.py")
        out, _ = self.vmmref(
            "compare", self.program("alloc a 1MiB\nfree a\nalloc b 3MiB\n"), *subjects
        )
        self.assertRegex(out, r"python:pool.py +3.00 MiB.*\npython:buckets.py +4.00 MiB")


class Search(PythonTest):
    def test_a_block_that_is_resized_keeps_its_contents(self):
        report = self.json("check", self.module(PLAIN + RESIZE), *QUICK)
        self.assertNotIn("resizing", str(report["skipped"]))
        for old, new, invariant in [
            ("min(old, new)", "min(old, new) - 1", "contents"),
            ("min(old, new), stream", "min(old, new), 0", "ordered"),
            ("alloc(new,", "alloc(max(new - 1, 1),", "legal-calls accessible"),
            ("        free(pointer", "    free(pointer", "failure-atomic"),
        ]:
            finding = self.finding(PLAIN + RESIZE.replace(old, new), "--faults=none")
            self.assertIn(finding["invariant"], invariant)
            self.assertIn("\nresize ", (self.folder / finding["program"]).read_text())

    def test_a_free_that_always_races_does_not_hide_other_faults(self):
        text = """
from ctypes import CDLL, byref, c_int, c_uint64 as word
cuda = CDLL("libcuda.so.1")
def limits(): return "one-device no-zero-size"
def pages(size): return word(min(-(-size >> 21), 1 << 30) << 21)
def alloc(size, device, stream):
    base, handle, size, zero = word(), word(), pages(size), word()
    if cuda.cuMemAddressReserve(byref(base), size, zero, zero, zero): return None
    if not cuda.cuMemCreate(byref(handle), size, (c_int * 8)(1, 0, 1), zero):
        failed = cuda.cuMemMap(base, size, zero, handle, zero)
        if not failed and not cuda.cuMemSetAccess(base, size, (c_int * 3)(1, 0, 3), word(1)):
            return base.value
        cuda.cuMemUnmap(base, size), cuda.cuMemRelease(handle)
    cuda.cuMemAddressFree(base, size)
def free(pointer, size, device, stream):
    cuda.cuMemUnmap(word(pointer), word(size) if size == 1 else pages(size))
    cuda.cuMemAddressFree(word(pointer), pages(size))
def trim(device): pass
"""
        report = self.json("check", self.module(text), "--programs", 250, "--seed", 1, status=1)
        causes = {
            "ordered@free",
            "no-leak@alloc",
            "legal-calls.cuMemUnmap@free",
            "acquiring-fails@alloc",
        }
        self.assertLessEqual(causes, {each["cause"] for each in report["findings"]})


class ReadyMade(PythonTest):
    PACKAGES = [
        ("vllm", "vllm", "vllm-{}", "vLLM"),
        ("cupy", "cupy", "cupy_cuda13x-{}", "CuPy"),
        ("cuda.core", "cuda/core", "cuda_core-{}", "cuda.core"),
    ]

    def test_a_package_that_is_missing_is_named(self):
        for name in ("vllm", "cupy", "cuda.core", "cub"):
            self.assertIn("pip install", self.refused("check", f"{name}:{self.folder}"))

    def test_a_release_that_is_not_known_is_named(self):
        for version, words in [("0.0.1", "is older than"), ("99.1.0", "is newer than")]:
            site = self.folder / version
            for name, package, metadata, title in self.PACKAGES:
                (site / package).mkdir(parents=True)
                (site / package / "__init__.py").touch()
                (site / f"{metadata.format(version)}.dist-info").mkdir()
                err = self.refused("check", f"{name}:{site}", env={"VMMREF_CACHE": str(site)})
                self.assertEqual(err.count(f"{title} {version} {words} the adapter knows"), 1, err)
        (site / "include/cub").mkdir(parents=True)
        (site / "include/cub/version.cuh").write_text("#define CUB_VERSION 101700\n")
        self.assertIn("CUB 1.17.0 is older than", self.refused("check", f"cub:{site}"))

    def test_the_package_of_the_python_in_path_is_taken(self):
        (self.folder / "cupy").mkdir()
        self.module("raise ImportError('this one')", "cupy/__init__.py")
        path = os.pathsep.join([str(self.folder), os.environ.get("PYTHONPATH", "")])
        self.assertIn("this one", self.refused("check", "cupy", env={"PYTHONPATH": path}))
