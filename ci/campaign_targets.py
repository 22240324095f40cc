"""Runs one target of a campaign, and turns what it printed into a result."""

import json
import os
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from campaign_processes import Job, Processes
from campaign_report import FILES, Finding, Result

ROOT = Path(__file__).resolve().parent.parent
CHECK = "check"

# One input that takes longer is a hang.
INPUT_SECONDS = 25
# Beyond its share a process may load a corpus or shrink a finding, but not for ever.
OVERTIME_SECONDS = 600
SHRINK_SECONDS = 120


@dataclass
class Settings:
    build: Path
    checker: Path
    corpus: Path
    out: Path
    # One for each parallel job.
    seeds: list[int]
    minimise: bool


def fuzzer_names() -> list[str]:
    return sorted(source.stem for source in (ROOT / "fuzz/targets").glob("*.cpp"))


class Targets:
    def __init__(self, settings: Settings, processes: Processes) -> None:
        self.settings = settings
        self.processes = processes

    def prepare(self, names: list[str]) -> None:
        """Raises OSError now for what would otherwise fail after time was spent."""
        needed = [self._executable(name) for name in names]
        if "allocator" in names:
            needed.append(self.settings.build / "vmmref")
        for path in needed:
            if not path.is_file() or not os.access(path, os.X_OK):
                advice = "cmake --preset fuzz && cmake --build --preset fuzz"
                raise OSError(f"cannot run {path}; the build command is: {advice}")
        for folder in (self.settings.corpus, self.settings.out / "logs"):
            folder.mkdir(parents=True, exist_ok=True)
        # An earlier campaign's verdict must not pass for this one's.
        for report in FILES:
            (self.settings.out / report).unlink(missing_ok=True)

    def run(self, name: str, seconds: int) -> Result:
        start = time.monotonic()
        result = self._check(seconds) if name == CHECK else self._fuzz(name, seconds)
        result.seconds = round(time.monotonic() - start, 1)
        return result

    def _executable(self, name: str) -> Path:
        if name == CHECK:
            return self.settings.checker
        return self.settings.build / "fuzz" / f"{name}_fuzzer"

    def _log(self, name: str) -> Path:
        return self.settings.out / "logs" / f"{name}.log"

    def _findings_folder(self, name: str) -> Path:
        folder = self.settings.out / "findings" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _run_jobs(self, name: str, arguments: list[str], seconds: int) -> list[Job]:
        """Runs the target once for each seed, all at the same time."""
        flag = "--seed" if name == CHECK else "-seed"
        jobs = [
            Job(
                [self._executable(name), *arguments, f"{flag}={seed}"],
                self._log(f"{name}-{seed}"),
            )
            for seed in self.settings.seeds
        ]
        self.processes.run(jobs, seconds + OVERTIME_SECONDS)
        return jobs

    def _bad_ending(self, job: Job) -> list[Finding]:
        if job.stopped and not self.processes.interrupted:
            return [Finding("it ran far beyond its time", str(job.log))]
        if job.stopped or job.status == 0:
            return []
        return [Finding(cause(job), str(job.log))]

    def _check(self, seconds: int) -> Result:
        out = self._findings_folder(CHECK)
        arguments = ["check", "reference", "--json", f"--seconds={seconds}"]
        result = Result(CHECK, figures={"runs": 0, "operations": 0})
        for job in self._run_jobs(CHECK, [*arguments, f"--out={out}"], seconds):
            result.findings += read_check(job, result.figures) or self._bad_ending(job)
        return result

    def _fuzz(self, name: str, seconds: int) -> Result:
        corpus = self.settings.corpus / name
        corpus.mkdir(exist_ok=True)
        # libFuzzer adds to the first folder only, and finds other jobs' inputs there.
        arguments = [str(corpus), *self._fuzzer_flags(name)]
        arguments += [f"-max_total_time={seconds}", "-print_final_stats=1"]
        if name == "allocator":
            # It has so many features that weighing the rare ones takes three quarters of the time.
            arguments.append("-entropic=0")
        if (seeds := ROOT / "fuzz/corpus" / name).is_dir():
            arguments.append(str(seeds))
        if (dictionary := ROOT / "fuzz/dictionaries" / f"{name}.dict").is_file():
            arguments.append(f"-dict={dictionary}")
        jobs = self._run_jobs(name, arguments, seconds)

        result = Result(name, figures=fuzzer_figures(jobs))
        result.findings = self._fuzzer_findings(name, jobs)
        if self.settings.minimise and not (result.findings or self.processes.interrupted):
            result.findings = self._minimise(name, corpus)
        result.figures["corpus"] = len(list(corpus.iterdir()))
        return result

    def _fuzzer_flags(self, name: str) -> list[str]:
        prefix = f"{self._findings_folder(name)}/"
        return [f"-artifact_prefix={prefix}", f"-timeout={INPUT_SECONDS}"]

    def _fuzzer_findings(self, name: str, jobs: list[Job]) -> list[Finding]:
        findings: list[Finding] = []
        for job in jobs:
            crash = crash_input(job)
            if crash is None:
                findings += self._bad_ending(job)
            elif all(crash != earlier.input for earlier in findings):
                program = self._shrink(Path(crash)) if name == "allocator" else None
                findings.append(Finding(cause(job), str(job.log), crash, program))
        return findings

    def _shrink(self, crash: Path) -> str | None:
        """None if `vmmref` sees nothing wrong, as with a leak of host memory."""
        if self.processes.interrupted:
            return None
        program = crash.with_suffix(".vmm")
        program.unlink(missing_ok=True)
        vmmref = self.settings.build / "vmmref"
        job = Job(
            [vmmref, "shrink", "--fuzz-input", crash, "-o", program],
            self._log(f"shrink-{crash.name}"),
        )
        # Asked to stop, it still writes the smallest program so far.
        self.processes.run([job], SHRINK_SECONDS)
        return str(program) if program.exists() else None

    def _minimise(self, name: str, corpus: Path) -> list[Finding]:
        """Deletes nothing unless libFuzzer has finished choosing what to keep."""
        with tempfile.TemporaryDirectory() as kept:
            flags = [*self._fuzzer_flags(name), "-merge=1"]
            command = [str(self._executable(name)), *flags, kept, str(corpus)]
            job = Job(command, self._log(f"minimise-{name}"))
            self.processes.run([job], OVERTIME_SECONDS)
            if job.stopped:
                return []
            if job.status == 0:
                keep_only(corpus, set(os.listdir(kept)))
            return self._bad_ending(job)


def keep_only(corpus: Path, names: set[str]) -> None:
    for path in corpus.iterdir():
        # libFuzzer names an input by its SHA-1. Any other file was put here by hand.
        if re.fullmatch(r"[0-9a-f]{40}", path.name) and path.name not in names:
            path.unlink()


def read_check(job: Job, figures: dict[str, int]) -> list[Finding]:
    """Adds the job's counts to `figures`. A check that died has printed no report."""
    match = re.search(r"^\{$.*^\}$", job.output(), re.MULTILINE | re.DOTALL)
    if not match:
        silent = job.status == 0 and not job.stopped
        return [Finding("it printed no report", str(job.log))] if silent else []
    report = json.loads(match[0])
    figures["runs"] += report["programs"]
    figures["operations"] += report["operations"]
    return [
        Finding(f"{it['invariant']}: {it['message']}", str(job.log), None, it["program"])
        for it in report["findings"]
    ]


def fuzzer_figures(jobs: list[Job]) -> dict[str, int]:
    text = "\n".join(job.output() for job in jobs)
    runs = re.findall(r"^stat::number_of_executed_units: *(\d+)", text, re.MULTILINE)
    edges = re.findall(r"^#\d+\s.*? cov: (\d+)", text, re.MULTILINE)
    return {"runs": sum(map(int, runs)), "edges": max(map(int, edges), default=0)}


def crash_input(job: Job) -> str | None:
    # libFuzzer also saves slow-unit-* files, and then carries on.
    pattern = r"Test unit written to (.*/(?:crash|leak|oom|timeout)-[0-9a-f]+)$"
    match = re.search(pattern, job.output(), re.MULTILINE)
    return match[1] if match else None


def cause(job: Job) -> str:
    """The line of the log that best says what went wrong."""
    output = job.output()
    for sign in (
        "^FINDING: ",
        "runtime error: ",
        r"what\(\): +",
        "^SUMMARY: ",
        "^vmmref: ",
    ):
        if match := re.search(sign + "(.+)", output, re.MULTILINE):
            return match[1][:400]
    return f"it ended with status {job.status}"
