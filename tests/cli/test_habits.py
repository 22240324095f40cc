"""Subjects that do odd things to their process."""

import time
from pathlib import Path

from command import CommandTest
from small_subjects import build_subject

HABITS = r"""
#include <pthread.h>
#include <unistd.h>
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  static int calls = 0;
  if (++calls != 3) return plain_alloc(bytes);
  if (is("helper")) std::system("sleep 900 & echo $! >> helpers");
  if (is("stdin")) std::getchar();
  if (is("daemon") && fork() == 0) {
    setsid();
    while (access("daemon-may-run", F_OK) == 0) usleep(50000);
    _exit(0);
  }
  if (is("close-hang")) {
    for (int i = 0; i < 256; ++i) close(i);
    for (;;) pause();
  }
  if (is("deadlock")) {
    pthread_t other;
    pthread_create(&other, nullptr, [](void*) -> void* { for (;;) usleep(1000); }, nullptr);
    pthread_join(other, nullptr);
  }
  while (is("flood")) std::puts("retrying");
  // It stops by itself, in case the cap does not work.
  for (int i = 0; is("hog") && i < 3000; ++i) std::memset(std::malloc(1 << 20), 1, 1 << 20);
  return plain_alloc(bytes);
}
"""


def is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


class Habits(CommandTest):
    def setUp(self):
        super().setUp()
        self.subject = build_subject(self, HABITS)

    def check(self, habit, *flags, status=0):
        return self.json(
            "check", self.subject, "--config", habit, "--seed", 1, *flags, status=status
        )

    def test_its_children_are_not_waited_for_and_end_with_it(self):
        (self.folder / "daemon-may-run").touch()
        for habit in ("daemon", "helper", "stdin"):
            self.assertEqual(self.check(habit, "--programs", 32)["programs_judged"], 32)
        helpers = (self.folder / "helpers").read_text().split()
        for _ in range(200):
            if helpers := list(filter(is_running, helpers)):
                time.sleep(0.05)
        self.assertEqual(helpers, [])

    def test_a_hang_is_a_finding(self):
        for habit, cause in (
            ("close-hang", "hang"),
            ("flood", "hang|asleep"),
            ("deadlock", "asleep"),
        ):
            report = self.check(habit, "--seconds", 30, "--first", status=1)
            # A fault may be the way to the OOM at which it hangs.
            found = report["findings"][0]["id"].partition("+")[0]
            self.assertRegex(found, rf"^terminates\.({cause})\.in-alloc$")

    def test_host_memory_has_a_cap(self):
        program = self.program("alloc a 1\nalloc b 1\nalloc c 1\n")
        report = self.json(
            "replay", program, "--subject", self.subject, "--config", "hog", status=1
        )
        self.assertIn("more than 1 GiB of host memory", report["violations"][0]["message"])
