"""The layers of testing, in the order in which they are asked, and how one is run."""

import os
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

Command = tuple[str | Path, ...]

# So that a mutant which allocates for ever crashes, and does not take the machine with it.
MOST_MEMORY_BYTES = 4 << 30
PROPERTY_SETTINGS = "seed=1 max_success=300 noshrink=1"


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


def layers(source: Path, binary: Path, check_seconds: int) -> list[Layer]:
    vmmref = binary / "vmmref"
    check = (vmmref, "check", "reference", "--seed=1", f"--seconds={check_seconds}", "--out=found")
    corpora = ("allocator", "config", "size")
    replays = tuple((binary / f"fuzz/{c}_replay", source / "fuzz/corpus" / c) for c in corpora)
    tiny = (binary / "properties/exhaust", "pages=1", "arena=2", "blocks=1", "streams=1")
    programs = sorted((source / "tests/programs").glob("*.vmm"))
    return [
        Layer("check", True, ("vmmref",), (check,)),
        Layer("corpus", True, tuple(f"{c}_replay" for c in corpora), replays),
        Layer(
            "properties", True, ("properties/properties",), ((binary / "properties/properties",),)
        ),
        Layer("exhaustive", True, ("exhaust",), (tiny,)),
        Layer("programs", False, ("vmmref",), tuple((vmmref, "replay", p) for p in programs)),
        *(
            Layer(name, False, (name,), ((binary / "tests" / name, "--gtest_fail_fast"),))
            for name in ("allocator_tests", "threads_tests", "recorder_tests")
        ),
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
        process.kill()
        process.wait()


def run(layer: Layer, limit_seconds: float) -> Run:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        failures = (failure_of(c, Path(folder), start + limit_seconds) for c in layer.commands)
        failure = next(filter(None, failures), "")
    return Run(time.monotonic() - start, failure)
