#!/usr/bin/env python3
"""Runs jobs that die of OOM, explains each, and reruns it whole with the first piece of advice.

It needs the whole of PyTorch in the Python that runs it, and no GPU unless --gpu is given.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from oom_jobs import DEVICE_MIB, JOBS

VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"


def run_job(options: argparse.Namespace, name: str, folder: Path, advice: str = "") -> bool:
    """Whether it finished. Advice for the shell is given to one."""
    command = [
        sys.executable,
        str(Path(__file__).with_name("oom_jobs.py")),
        name,
        str(folder / "oom.pickle"),
    ]
    if not options.gpu:
        command[:0] = [options.vmmref, "run", "--capacity", f"{DEVICE_MIB}MiB", "--"]
    is_for_shell = advice.startswith(("export ", "unset "))
    script = f"{advice}; {shlex.join(command)}" if is_for_shell else shlex.join([*command, advice])
    with (folder / "job.log").open("w") as log:
        environment = {**os.environ, VARIABLE: JOBS[name].settings}
        subprocess.run(["sh", "-c", script], stdout=log, stderr=log, env=environment, check=False)
    printed = (folder / "job.log").read_text()
    if "finished" not in printed and "out of memory" not in printed:
        raise SystemExit(f"{name} failed for another reason:\n{printed}")
    return "finished" in printed


def try_job(options: argparse.Namespace, name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch) / name
        folder.mkdir(parents=True)
        row: dict[str, Any] = {"job": name, "written_for": JOBS[name].cause}
        row["died"] = not run_job(options, name, folder)
        if row["died"]:
            explain = [options.vmmref, "explain", str(folder), "--json"]
            path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
            report = json.loads(subprocess.check_output(explain, env={**os.environ, "PATH": path}))
            first = report["advice"][0]
            row |= {key: report[key] for key in ("verdict", "causes", "recurs_under_torch")}
            row |= {
                "advice": first["text"],
                "tested": any(each["tested"] for each in report["advice"]),
            }
            if row["tested"]:
                row["finished"] = run_job(options, name, Path(scratch), first["text"])
    print(*row.values(), sep="  ", flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vmmref")
    parser.add_argument("out", type=Path, help="the JSON file to write")
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help="all by default")
    parser.add_argument("--gpu", action="store_true", help="run the jobs on an idle GPU")
    parser.add_argument("--keep", help="a new folder for each job's log and snapshot")
    options = parser.parse_args()
    with ThreadPoolExecutor(1 if options.gpu else os.cpu_count()) as pool:
        rows = list(pool.map(lambda name: try_job(options, name), options.jobs))
    options.out.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    died = [row for row in rows if row["died"]]
    tested = [row for row in died if row["tested"]]
    meant = sum(row["causes"][:1] == [row["written_for"]] for row in died)
    finished = sum(row["finished"] for row in tested)
    print(f"{len(died)} of {len(rows)} jobs died, {meant} of the cause that they were written for.")
    print(f"{len(tested)} got tested advice, and {finished} of those then finished.")


if __name__ == "__main__":
    main()
