"""The layers of testing, in the order in which they are asked, and how one is run."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mutate_tree import ROOT

Command = tuple[str | Path, ...]

# So that a mutant which allocates for ever crashes, and does not take the machine with it.
MOST_MEMORY_BYTES = 4 << 30
PROPERTY_SETTINGS = "seed=1 max_success=300 noshrink=1"
# The suites of oracle_tests that search, or that wait for a hang.
SLOW_SUITES = "Sweep.*:Campaign.*:ChildProcess.*"


@dataclass(frozen=True)
class Layer:
    name: str
    generated: bool
    targets: tuple[str, ...]
    commands: tuple[Command, ...]


@dataclass(frozen=True)
class Run:
    seconds: float
    # Empty if the layer passed.
    failure: str = ""


def check_layer(binary: Path, seconds: int, *more_flags: str) -> Layer:
    flags = ("--seed=1", f"--seconds={seconds}", "--out=found", *more_flags)
    return Layer("check", True, ("vmmref",), ((binary / "vmmref", "check", "reference", *flags),))


def programs_layer(source: Path, binary: Path) -> Layer:
    folders = (source / "tests" / name for name in ("programs", "paddle"))
    programs = sorted(program for folder in folders for program in folder.glob("*.vmm"))
    replays = tuple((binary / "vmmref", "replay", program) for program in programs)
    return Layer("programs", False, ("vmmref",), replays)


def gtest_layer(binary: Path, target: str, name: str = "", only: str = "*") -> Layer:
    command = (binary / "tests" / target, "--gtest_fail_fast", f"--gtest_filter={only}")
    return Layer(name or target, False, (target,), (command,))


def subjects_layer(source: Path, binary: Path, suite: str, libraries: tuple[str, ...]) -> Layer:
    environment = (
        f"VMMREF={binary}/vmmref",
        f"VMMREF_SUBJECTS={binary}/examples/subjects",
        f"PYTHONPATH={source}/tests/cli:{source}/tests/subjects",
    )
    command = ("env", *environment, sys.executable, "-B", "-m", "unittest", "-f", f"test_{suite}")
    targets = ("vmmref", *(f"subject_{library}" for library in libraries))
    return Layer(f"{suite}_subjects", False, targets, (command,))


def allocator_layers(source: Path, binary: Path, check_seconds: int) -> list[Layer]:
    corpora = ("allocator", "config", "size")
    replays = tuple((binary / f"fuzz/{c}_replay", source / "fuzz/corpus" / c) for c in corpora)
    suites = ("allocator", "host_memory", "threads", "recorder")
    tiny = (binary / "properties/exhaust", "pages=1", "arena=2", "blocks=1", "streams=1")
    return [
        check_layer(binary, check_seconds),
        Layer("corpus", True, tuple(f"{c}_replay" for c in corpora), replays),
        Layer(
            "properties", True, ("properties/properties",), ((binary / "properties/properties",),)
        ),
        Layer("exhaustive", True, ("exhaust",), (tiny,)),
        programs_layer(source, binary),
        *(gtest_layer(binary, f"{name}_tests") for name in suites),
    ]


def thread_layers(source: Path, binary: Path, check_seconds: int) -> list[Layer]:
    return [
        check_layer(binary, check_seconds, "--claims=threads"),
        programs_layer(source, binary),
        gtest_layer(binary, "schedules_tests"),
    ]


def model_layers(_source: Path, binary: Path, _check_seconds: int) -> list[Layer]:
    """ci/prove.sh must have extracted the model."""
    pipeline = 'set -o pipefail; "$0" 100000 1 | "$1"'
    programs = (binary / "proof/transcribe", ROOT / "build/proof/compare.exe")
    return [Layer("model", True, ("transcribe",), (("bash", "-c", pipeline, *programs),))]


def monitor_layers(source: Path, binary: Path, check_seconds: int) -> list[Layer]:
    examples = ("caching", "compacting", "stack")
    wrong = ("stale_index", "wrong_listing", *(f"wrong_{example}" for example in examples))
    return [
        gtest_layer(binary, "oracle_tests", only=f"-{SLOW_SUITES}"),
        gtest_layer(binary, "package_tests"),
        programs_layer(source, binary),
        check_layer(binary, check_seconds),
        subjects_layer(source, binary, "correct", examples),
        gtest_layer(binary, "oracle_tests", "searches", only=SLOW_SUITES),
        subjects_layer(source, binary, "wrong", wrong),
    ]


def limit_resources() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def failure_of(command: Command, folder: Path, deadline: float) -> str:
    """Stops at the first finding that the command writes, and gives its id."""
    process = subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "RC_PARAMS": PROPERTY_SETTINGS},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=limit_resources,  # noqa: PLW1509 (there is one thread)
    )
    try:
        while True:
            status = process.poll()
            for finding in folder.glob("found/*.vmm"):
                return finding.stem
            if status is not None:
                return "" if status == 0 else "crash" if status < 0 else "failure"
            if time.monotonic() > deadline:
                return "timeout"
            time.sleep(0.005)
    finally:
        # With the children that it has started.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run(layer: Layer, limit_seconds: float) -> Run:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        failures = (failure_of(c, Path(folder), start + limit_seconds) for c in layer.commands)
        failure = next(filter(None, failures), "")
    return Run(time.monotonic() - start, failure)
