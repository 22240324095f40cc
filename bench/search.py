#!/usr/bin/env python3
"""Checked calls a second of `vmmref check`, on the reference and on PyTorch, with one job and two.

Usage: bench/search.py BUILD/vmmref RESULTS.json [torch:PREFIX]
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 10
SEEDS = (1, 2, 3)


def calls_a_second(command: str, subject: str, config: str, jobs: int, seed: int) -> float:
    """It includes the time that shrinking the findings takes."""
    words = [command, "check", subject, "--json", f"--seconds={SECONDS}", f"--seed={seed}"]
    words += [f"--jobs={jobs}", *([f"--config={config}"] if config else [])]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*words, f"--out={folder}"], stdout=subprocess.PIPE, check=False)
    report = json.loads(done.stdout)
    return float(report["operations"] / report["seconds"])


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    torch = sys.argv[3] if len(sys.argv) == 4 else "torch"
    subjects = {
        "reference": ("reference", ""),
        "PyTorch": (torch, ""),
        "PyTorch, expandable": (torch, "expandable_segments:True"),
    }
    samples: dict[str, dict[int, list[float]]] = {name: {1: [], 2: []} for name in subjects}
    for seed in SEEDS:
        for name, (subject, config) in subjects.items():
            for jobs, rates in samples[name].items():
                rates.append(calls_a_second(sys.argv[1], subject, config, jobs, seed))
    medians = {
        name: {f"jobs={jobs}": round(statistics.median(rates)) for jobs, rates in row.items()}
        for name, row in samples.items()
    }
    text = json.dumps({"seconds": SECONDS, "calls_a_second": medians}, indent=1)
    Path(sys.argv[2]).write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
