"""Runs a campaign's child processes, and leaves none behind."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# How long a process has to write its results after it is asked to stop.
STOPPING_SECONDS = 10


@dataclass
class Job:
    command: Sequence[str | Path]
    # Takes standard output and standard error.
    log: Path
    status: int = 0
    # It was asked to stop, so its status says nothing about the code under test.
    stopped: bool = False

    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")


Running = list[tuple[Job, subprocess.Popen[bytes]]]


class Processes:
    """Takes over Ctrl-C and its like, which from then on only set `interrupted`."""

    def __init__(self) -> None:
        self.interrupted = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, a hang-up must stay harmless.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note_interrupt)

    def _note_interrupt(self, _number: int, _frame: object) -> None:
        self.interrupted = True

    def run(self, jobs: list[Job], limit_seconds: float) -> None:
        """Runs all at once, until they end, the limit passes or the user interrupts."""
        deadline = time.monotonic() + limit_seconds
        running: Running = []
        try:
            for job in jobs:
                running.append((job, start(job)))
            while not self.interrupted and time.monotonic() < deadline:
                if all(process.poll() is not None for _, process in running):
                    break
                time.sleep(0.02)
        finally:
            stop(running)


def start(job: Job) -> subprocess.Popen[bytes]:
    # In its own session it misses the terminal's Ctrl-C, and gets just one, from us.
    # `vmmref` takes a second one to mean that it should not finish its report.
    with job.log.open("wb") as log:
        return subprocess.Popen(
            job.command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def stop(running: Running) -> None:
    for job, process in running:
        job.stopped = process.poll() is None
        if job.stopped:
            # The whole group, because libFuzzer minimises a corpus in a child.
            os.killpg(process.pid, signal.SIGINT)
    deadline = time.monotonic() + STOPPING_SECONDS
    for job, process in running:
        try:
            job.status = process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            job.status = process.wait()
