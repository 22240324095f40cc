"""Programs with threads, on examples/subjects/threaded.cpp with some of its text replaced."""

import os
import subprocess
import unittest

from command import IS_SANITIZED, ROOT, STRIDE, CommandTest
from cuda_programs import TOOLKIT

EXAMPLE = (ROOT / "examples/subjects/threaded.cpp").read_text()
ADD = "    gauge.now += bytes;\n"
WAIT = "!freed_.wait_until(lock, deadline, [&] { return frees_ != seen; })"
FREE = "  void free(void* pointer) {\n"
TRIM = "  void trim() {\n"
STATS = "void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved) {\n"
SCOPES = "thread_local std::map<int, std::vector<int>> scopes;"
INCLUDES = "#include <map>\n"
MORE_INCLUDES = "#include <atomic>\n#include <future>\n#include <map>\n#include <thread>\n"
MORE_INCLUDES += "#include <cassert>\n#include <sys/syscall.h>\n#include <unistd.h>\n"
LOST_UPDATE = (
    "    const std::lock_guard lock(mutex);\n    gauge.now -= bytes;\n",
    "    mutex.lock();\n    const size_t now = gauge.now;\n    mutex.unlock();\n"
    "    const std::lock_guard lock(mutex);\n    gauge.now = now - bytes;\n",
    "    const std::lock_guard lock(mutex_);\n    const Kind kind",
    "    std::unique_lock lock(mutex_);\n    const Kind kind",
    "    figures.subtract(figures.allocated, kind.second);\n",
    "",
    "    freed_.notify_all();\n",
    "    freed_.notify_all();\n    lock.unlock();\n"
    "    figures.subtract(figures.allocated, kind.second);\n",
)
LOCK_ORDER = (
    TRIM,
    "  size_t count() { const std::lock_guard lock(mutex_); return live_.size(); }\n" + TRIM,
    "  *reserved = figures.reserved.now;\n",
    "  *reserved = figures.reserved.now;\n  caches.at(device).count();\n",
)
SPIN_LOCK = (
    "struct Gauge {",
    "struct Spin {\n  void lock() { while (is_held.exchange(true)) {} }\n"
    "  void unlock() { is_held = false; }\n  std::atomic<bool> is_held;\n};\nstruct Gauge {",
    "  std::mutex mutex_;\n  std::condition_variable freed_;",
    "  Spin mutex_;\n  std::condition_variable_any freed_;",
)
# How the id starts, and pairs of a right text and a wrong one.
MISTAKES = {
    "a lost update": ("stats.", *LOST_UPDATE),
    "locks in two orders": ("terminates.deadlock", *LOCK_ORDER),
    "one waiter is woken of two": ("terminates.lost-wake-up", "notify_all", "notify_one"),
    "a free lands before the wait": (
        "terminates.lost-wake-up",
        "      const std::uint64_t seen = frees_;\n",
        "      lock.unlock();\n      lock.lock();\n      const std::uint64_t seen = frees_;\n",
    ),
    "the peak is raised only with a thread's own": (
        "stats.peak",
        "    gauge.peak = std::max(gauge.peak, gauge.now);\n",
        "    Gauge& own = of_thread[&gauge];\n"
        "    if (long(own.now += bytes) <= long(own.peak) && has_others()) return;\n"
        "    own.peak = own.now;\n    gauge.peak = std::max(gauge.peak, gauge.now);\n",
        "    gauge.now -= bytes;\n",
        "    gauge.now -= bytes;\n    of_thread[&gauge].now -= bytes;\n",
        "struct Figures {\n",
        "thread_local std::map<Gauge*, Gauge> of_thread;\nconst auto first = pthread_self();\n"
        "bool has_others() { return pthread_self() != first; }\nstruct Figures {\n",
    ),
    "a scope catches other threads' requests": (
        "disjoint.scope",
        SCOPES,
        "std::map<int, std::vector<int>> scopes;",
        "scopes[device].pop_back();",
        "std::erase(scopes[device], pool);",
        "vmmref_subject_pool_end(int /*pool*/,",
        "vmmref_subject_pool_end(int pool,",
    ),
    "two frees check outside the lock": (
        "terminates.crash",
        FREE,
        FREE + "    if (cached_.size() == 1) {\n      const std::lock_guard lock(mutex_);\n"
        "      assert(!cached_.empty());\n      const auto block = *cached_.begin();\n"
        "      if (cudaFree(block.second) == cudaSuccess) {\n"
        "        figures.subtract(figures.reserved, block.first.second);\n"
        "        cached_.erase(cached_.begin());\n      }\n    }\n",
    ),
    "a busy lock counts as no memory": (
        "honest-oom.overlap",
        "std::unique_lock lock(mutex_);",
        "std::unique_lock lock(mutex_, std::try_to_lock);\n    if (!lock) return nullptr;",
    ),
}
CORRECT = {
    "as it is": (),
    "it spins": SPIN_LOCK,
    "it reads the clock by a system call": (
        WAIT,
        "(lock.unlock(), usleep(1000), lock.lock(), [&] { timespec now; "
        "syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now); "
        "return std::chrono::seconds(now.tv_sec) "
        "+ std::chrono::nanoseconds(now.tv_nsec) > deadline.time_since_epoch(); }())",
    ),
    "it polls": (
        WAIT,
        "(lock.unlock(), std::this_thread::sleep_for(std::chrono::milliseconds(1)), lock.lock(), "
        "std::chrono::steady_clock::now() > deadline)",
    ),
    "a thread of its own trims": (
        "}  // namespace\n",
        "}  // namespace\nint vmmref_subject_init(const char*) {\n"
        "  std::thread([] {\n    for (;; usleep(5000))\n"
        "      caches[0].trim();\n  }).detach();\n  return 0;\n}\n",
    ),
    "a thread of its own waits for input": (
        "}  // namespace\n",
        "}  // namespace\nint vmmref_subject_init(const char*) {\n  static int ends[2];\n"
        "  std::thread([] { for (char c; read(ends[0], &c, 1) != 0;) {} }).detach();\n"
        "  return pipe(ends);\n}\n",
    ),
    "it frees on a new thread": (
        "  caches.at(device).free(pointer);",
        "  std::async(std::launch::async, [=] { caches.at(device).free(pointer); }).get();",
    ),
}
PYTHON = (
    (ROOT / "examples/subjects/buckets.py").read_text()
    + """
import threading
lock = threading.RLock()
def claims(): return "threads"
def locked(function):
    def call(*arguments):
        with lock:
            return function(*arguments)
    return call
alloc, free, stats = map(locked, (alloc, free, stats))
"""
)
needs_release = unittest.skipIf(IS_SANITIZED, "too slow here; ci/release-tests.sh runs it")


@unittest.skipUnless((TOOLKIT / "include/cuda_runtime_api.h").exists(), "needs CUDA's headers")
class Libraries(CommandTest):
    def subject(self, *pairs, flags=()):
        text = EXAMPLE.replace(INCLUDES, MORE_INCLUDES)
        for right, wrong in zip(pairs[::2], pairs[1::2], strict=True):
            self.assertEqual(text.count(right), 1, right)
            text = text.replace(right, wrong)
        (self.folder / "pool.cpp").write_text(text)
        folders = (f"-I{ROOT}/include", f"-I{TOOLKIT}/include")
        command = ("g++", "-std=c++20", "-shared", "-fPIC", "-g1", *folders, *flags, "pool.cpp")
        subprocess.run((*command, "-o", "pool.so"), cwd=self.folder, check=True)
        return "./pool.so"

    def first_finding(self, subject):
        flags = ("--seed", 1, "--seconds", 200, "--first")
        return self.json("check", subject, *flags, status=1)["findings"][0]

    @needs_release
    def test_each_mistake_is_found_and_replays_every_time(self):
        for name, (wanted, *pairs) in MISTAKES.items():
            with self.subTest(name):
                subject = self.subject(*pairs)
                finding = self.first_finding(subject)
                self.assertRegex(finding["id"], rf"^{wanted}.*\.threads$")
                lines = (self.folder / finding["program"]).read_text().splitlines()
                switches = [line.split()[1] for line in lines if line.startswith("thread")]
                self.assertLessEqual(set(switches), {"0", "1", "2", "3"})
                self.assertLessEqual(len(switches), 6)
                for _ in range(int(os.environ.get("VMMREF_REPLAYS", "3"))):
                    self.vmmref("replay", finding["program"], "--subject", subject, status=1)

    @needs_release
    def test_correct_ones_are_silent(self):
        for name, pairs in list(CORRECT.items())[::STRIDE]:
            with self.subTest(name):
                report = self.json("check", self.subject(*pairs), "--seed", 1, "--programs", 300)
                self.assertEqual(report["findings"], [])
                self.assertGreater(report["schedules"], 50)

    def test_a_deadlock_says_who_waits_for_whom_and_where(self):
        finding = self.first_finding(self.subject(*LOCK_ORDER))
        self.assertEqual(
            finding["message"],
            "deadlock: thread 1 waits for a mutex that thread 2 holds; "
            "thread 2 waits for a mutex that thread 1 holds",
        )
        saved = (self.folder / finding["program"]).read_text()
        for text in ("Thread 1 waited", "Thread 2 waited", "Cache::count", "Figures::add"):
            self.assertIn(text, saved)

    def test_a_lock_that_is_never_let_go_is_a_deadlock_of_the_main_thread(self):
        subject = self.subject(TRIM, TRIM + "    figures.mutex.lock();\n")
        out, _ = self.vmmref("replay", self.program("trim"), "--subject", subject, status=1)
        self.assertIn("thread 0 waits for a mutex that thread 0 holds", out)

    def test_spinning_for_ever_is_a_deadlock(self):
        subject = self.subject(*SPIN_LOCK, *LOCK_ORDER)
        program = self.program("thread 1 pause=2\nalloc a 1\nthread 2\nread-stats")
        out, _ = self.vmmref("replay", program, "--subject", subject, status=1)
        self.assertIn("thread 2 spins", out)

    def test_a_long_wait_takes_no_time_even_with_one_thread(self):
        subject = self.subject("kPatience{10}", "kPatience{100000}")
        program = self.program("capacity 2MiB\nalloc a 4MiB\nexpect oom")
        self.vmmref("replay", program, "--subject", subject)

    def test_a_deadline_that_never_comes_is_a_deadlock(self):
        subject = self.subject("kPatience{10}", "kPatience{4000000000}")
        program = self.program("capacity 2MiB\nthread 1\nalloc a 4MiB")
        out, _ = self.vmmref("replay", program, "--subject", subject, status=1)
        self.assertIn("deadlock: thread 1 waits for a condition", out)

    def test_what_another_thread_is_given_is_no_retry(self):
        subject = self.subject(
            "  if (bytes == 0 ||", "  if (!scopes[device].empty() || bytes == 0 ||"
        )
        text = "thread 1 pause=1\ntrim\nenter-pool 1\nalloc a 1\nthread 2\nalloc b 1"
        self.vmmref("replay", self.program(text), "--subject", subject)

    def test_only_a_subject_that_claims_threads_gets_them(self):
        subject = self.subject('return "threads"', 'return ""', "kPatience{10}", "kPatience{0}")
        report = self.json("check", subject, "--seed", 1, "--programs", 100)
        self.assertEqual(report["schedules"], 0)
        self.assertIn({"check": "threads", "needs": "claim of threads"}, report["skipped"])
        program = self.program("thread 1\nalloc a 1")
        self.assertIn("--claims threads", self.refused("replay", program, "--subject", subject))
        self.vmmref("replay", program, "--subject", subject, "--claims", "threads")

    def test_each_thread_has_its_own_state_in_cuda(self):
        check = """
  if (std::this_thread::get_id() == first) return nullptr;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  if (mode != cudaStreamCaptureModeGlobal) std::abort();
  if (cudaPeekAtLastError() != cudaSuccess) std::abort();
  if (cudaStreamQuery(cudaStreamPerThread) != cudaSuccess) std::abort();
  void* scratch = nullptr;
  cudaMalloc(&scratch, 256);
  cudaMemsetAsync(scratch, 0, 256, cudaStreamPerThread);
  cudaSetDevice(99);
  int current = -1;
  cudaGetDevice(&current);
  if (current != device) std::abort();
  return scratch;
"""
        subject = self.subject(
            "  if (bytes == 0 || bytes > SIZE_MAX / 2) return nullptr;\n",
            check,
            "  caches.at(device).free(pointer);",
            "  cudaFree(pointer);",
            STATS,
            STATS.replace("vmmref_subject_stats", "unused_stats"),
            SCOPES,
            SCOPES + "\nconst auto first = std::this_thread::get_id();",
            "void vmmref_subject_peaks",
            "void unused_peaks",
        )
        # Each turn has new threads, which must inherit nothing.
        turn = "thread 1 pause={0}\nalloc a{0} 1\nthread 2\nalloc b{0} 1 device=1\nthread 0\n"
        text = "".join(turn.format(pause) for pause in range(1, 20))
        self.vmmref("replay", self.program(text), "--subject", subject)

    @needs_release
    def test_thread_sanitizer_sees_a_race_that_no_switch_shows(self):
        flags = ("-fsanitize=thread",)
        report = self.json("check", self.subject(flags=flags), "--seed", 1, "--programs", 100)
        self.assertEqual(report["findings"], [])
        racy = self.subject(FREE, FREE + "    static int calls;\n    ++calls;\n", flags=flags)
        finding = self.first_finding(racy)
        self.assertRegex(finding["id"], r"^terminates\.race.*\.threads$")
        self.assertRegex(finding["message"], r"data race: read in free .*; previous write in free")
        self.assertIn("Cache::free", finding["cause"])


class Python(CommandTest):
    def check(self, text, *flags, status=0):
        (self.folder / "pool.py").write_text(text)
        return self.json("check", "python:pool.py", "--seed", 1, *flags, status=status)

    def test_one_with_a_lock_is_silent(self):
        report = self.check(PYTHON + "trim = locked(trim)", "--programs", 100)
        self.assertEqual(report["findings"], [])
        self.assertGreater(report["schedules"], 20)

    @needs_release
    def test_a_trim_without_the_lock_is_found(self):
        report = self.check(PYTHON, "--first", "--seconds", 200, status=1)
        self.assertRegex(report["findings"][0]["id"], r"\.threads$")

    @needs_release
    def test_a_deadlock_has_python_s_stacks(self):
        text = PYTHON + (
            "second = threading.Lock()\nplain_trim, plain_free = locked(trim), free\n"
            "def trim(device):\n    with second, lock: plain_trim(device)\n"
            "def free(*arguments):\n    with lock, second: plain_free(*arguments)\n"
        )
        finding = self.check(text, "--first", "--seconds", 200, status=1)["findings"][0]
        self.assertEqual(finding["id"], "terminates.deadlock.threads")
        self.assertIn(finding["stack"][0]["function"], ("trim", "free"))
