#!/usr/bin/env python3
"""The speed of `vmmref check` on the reference, PyTorch and the examples, with one job and two.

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
EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "subjects"


def search(command: str, subject: str, config: str, jobs: int, seed: int) -> dict[str, float]:
    """It includes the time that shrinking the findings takes."""
    words = [command, "check", subject, "--json", f"--seconds={SECONDS}", f"--seed={seed}"]
    words += [f"--jobs={jobs}", *([f"--config={config}"] if config else [])]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*words, f"--out={folder}"], stdout=subprocess.PIPE, check=False)
    report = json.loads(done.stdout)
    return {count: report[count] / report["seconds"] for count in ("operations", "programs")}


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    torch = sys.argv[3] if len(sys.argv) == 4 else "torch"
    subjects = {
        "reference": ("reference", ""),
        "PyTorch": (torch, ""),
        "PyTorch, expandable": (torch, "expandable_segments:True"),
        "buckets.py": (f"python:{EXAMPLES}/buckets.py", ""),
    }
    samples: dict[str, dict[int, list[dict[str, float]]]] = {
        name: {1: [], 2: []} for name in subjects
    }
    for seed in SEEDS:
        for name, (subject, config) in subjects.items():
            for jobs, rates in samples[name].items():
                rates.append(search(sys.argv[1], subject, config, jobs, seed))

    def medians(count: str) -> dict[str, dict[str, int]]:
        return {
            name: {
                f"jobs={jobs}": round(statistics.median(rate[count] for rate in rates))
                for jobs, rates in row.items()
            }
            for name, row in samples.items()
        }

    results = {"calls_a_second": medians("operations"), "programs_a_second": medians("programs")}
    text = json.dumps({"seconds": SECONDS, **results}, indent=1)
    Path(sys.argv[2]).write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
