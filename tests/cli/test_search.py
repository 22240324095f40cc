"""How `check` searches: in reset processes, in several jobs, and with large and long programs."""

import unittest

from command import IS_SANITIZED, CommandTest
from small_subjects import build_subject

# It dies if anything is left of an earlier program, and notes the process that each one runs in.
STATEFUL = r"""
#include <fcntl.h>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>
#include <vector>
extern "C" int cudaMemGetInfo(size_t*, size_t*);
static std::vector<int> on_heap(1);
static thread_local int in_thread;
static size_t total_bytes() { size_t free, total; cudaMemGetInfo(&free, &total); return total; }
static size_t total_at_load = getenv("ASK_AT_LOAD") ? total_bytes() : 0;
const char* vmmref_subject_limits() {
  if (on_heap[0]++ + in_thread++ != 0 || getenv("SEEN")) std::abort();
  if (total_at_load != 0 && total_at_load != total_bytes()) std::abort();
  setenv("SEEN", "1", 1);
  FILE* log = std::fopen("processes", "a");
  std::fprintf(log, "%d\n", getpid());
  std::fclose(log);
  if (is("thread")) std::thread(pause).detach();
  if (is("file") && fcntl(open("/dev/null", O_RDONLY), F_DUPFD, 99) != 99) std::abort();
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
  void* const place = (void*)0x200000000000;
  if (is("mapping") && mmap(place, 4096, 3, flags, -1, 0) == MAP_FAILED) std::abort();
  return "";
}
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) { return plain_alloc(bytes); }
"""
FAULTY = r"""
#include <set>
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  static std::set<size_t> sizes;
  sizes.insert(bytes);
  if (is("bins") && sizes.size() > 1024) std::abort();
  if (is("limit_gb:40") && bytes > 40ul << 30 && bytes < 41ul << 30) bytes /= 2;
  if (is("many") && bytes == 3 << 20) std::abort();
  if (is("many") && bytes == 1 << 20) plain_alloc(1);
  return plain_alloc(is("many") && bytes == 5 << 19 ? 1 : bytes);
}
"""


class Reset(CommandTest):
    def test_each_program_meets_a_fresh_subject(self):
        subject = build_subject(self, STATEFUL)

        def processes(config="", env=None):
            (self.folder / "processes").write_text("")
            search = ("check", subject, "--config", config, "--programs", 40, "--seed", 1)
            self.assertEqual(self.json(*search, env=env)["findings"], [])
            runs = (self.folder / "processes").read_text().split()
            return len(set(runs)) / len(runs)

        if IS_SANITIZED:
            self.assertEqual(processes(), 1)
            return
        self.assertLess(processes(), 0.3)
        for config in ("thread", "file", "mapping"):
            self.assertEqual(processes(config), 1, config)
        self.assertEqual(processes(env={"ASK_AT_LOAD": "1"}), 1)


class Jobs(CommandTest):
    def report(self, subject, jobs, *flags, status):
        report = self.json("check", subject, "--seed", 3, "--jobs", jobs, *flags, status=status)
        del report["seconds"]
        programs = [(self.folder / each["program"]).read_text() for each in report["findings"]]
        return report, programs

    def test_any_number_gives_the_same_report(self):
        subject = build_subject(self, FAULTY)
        flags = ("--config", "many", "--programs", 150 if IS_SANITIZED else 1500)
        one = self.report(subject, 1, *flags, status=1)
        self.assertGreaterEqual(len(one[1]), 2)
        self.assertEqual(self.report(subject, 3, *flags, status=1), one)
        reference = [self.report("reference", n, "--programs", 900, status=0) for n in (1, 2)]
        self.assertEqual(*reference)

    def test_the_number_has_a_range(self):
        for jobs in (0, 257):
            self.assertIn("1 to 256", self.refused("check", "reference", "--jobs", jobs))


@unittest.skipIf(IS_SANITIZED, "too slow under the sanitizers; ci/release-tests.sh runs it")
class Reach(CommandTest):
    def found(self, config):
        search = ("--config", config, "--seed", 1, "--programs", 5000, "--first")
        [finding] = self.json("check", build_subject(self, FAULTY), *search, status=1)["findings"]
        return finding

    def test_sizes_follow_the_settings(self):
        finding = self.found("limit_gb:40")
        self.assertEqual((finding["invariant"], finding["length"]), ("accessible", 1))

    def test_some_programs_have_thousands_of_distinct_sizes(self):
        self.assertGreater(self.found("bins")["length"], 1024)
