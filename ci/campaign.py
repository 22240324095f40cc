#!/usr/bin/env python3
"""Runs the fuzzers and `vmmref check reference` within a time budget.

Exit status: 0 nothing found, 1 a finding, 2 bad usage, 130 interrupted with no finding.
"""

import argparse
import os
import random
import re
import sys
import time
from pathlib import Path

from campaign_processes import Processes
from campaign_report import Report, Result
from campaign_targets import CHECK, ROOT, Settings, Targets, fuzzer_names

# Shares of the budget. A parser has one, since it runs out of new paths far sooner.
SHARES = {"allocator": 10, CHECK: 5}


def positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text) or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 9999999")
    return int(text)


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


def make_parser(names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seconds", type=positive, default=600, metavar="N", help="the budget (600)")
    add("--jobs", type=positive, default=1, metavar="N", help="processes at once (1)")
    add("--shard", type=shard, default=(1, 1), metavar="I/N", help="this machine (1/1)")
    add("--seed", type=int, metavar="N", help="the same on all shards (random)")
    add("--only", action="append", choices=names, help="run this target; may repeat")
    add("--minimise", action="store_true", help="drop redundant inputs from the corpus")
    for flag, folder, meaning in [
        ("--build", "build/fuzz", "the build of the fuzz preset"),
        ("--corpus", "build/corpus", "inputs that are kept between campaigns"),
        ("--out", "build/campaign", "reports, findings and logs"),
    ]:
        text = f"{meaning} ({folder})"
        add(flag, type=Path, default=ROOT / folder, metavar="DIR", help=text)
    add("--check-with", type=Path, metavar="FILE", help="another vmmref, for `check`")
    return parser


def job_seeds(seed: int, index: int, shards: int, jobs: int) -> list[int]:
    """No two jobs of one campaign share a seed, however many each shard has."""
    first = random.Random(seed).getrandbits(30)
    # Never 0, for which libFuzzer picks its own.
    return [first + index + shards * job for job in range(jobs)]


def settings_from(arguments: argparse.Namespace, seed: int) -> Settings:
    build = arguments.build.absolute()
    index, shards = arguments.shard
    return Settings(
        build=build,
        checker=(arguments.check_with or build / "vmmref").absolute(),
        corpus=arguments.corpus.absolute(),
        out=arguments.out.absolute(),
        seeds=job_seeds(seed, index, shards, arguments.jobs),
        minimise=arguments.minimise,
    )


def run_all(targets: Targets, names: list[str], seconds: int) -> list[Result]:
    """One target at a time. Each has its share of the time that is left."""
    deadline = time.monotonic() + seconds
    results = []
    for position, name in enumerate(names):
        shares = [SHARES.get(later, 1) for later in names[position:]]
        own = max(1, round((deadline - time.monotonic()) * shares[0] / sum(shares)))
        if targets.processes.interrupted:
            results.append(Result(name, skipped=True))
            continue
        print(f"{name}: {own} s", file=sys.stderr)
        results.append(targets.run(name, own))
    return results


def campaign(arguments: argparse.Namespace, names: list[str]) -> int:
    seed = random.getrandbits(30) if arguments.seed is None else arguments.seed
    settings = settings_from(arguments, seed)
    processes = Processes()
    targets = Targets(settings, processes)
    targets.prepare(names)
    results = run_all(targets, names, arguments.seconds)
    report = Report(seed, arguments.shard, arguments.jobs, processes.interrupted, results)
    report.write(settings.out)
    print(report.text(), end="")
    if any(result.findings for result in results):
        return 1
    return 130 if processes.interrupted else 0


def main() -> int:
    # The largest shares come last, to take up whatever time the others leave.
    names = sorted([*fuzzer_names(), CHECK], key=lambda name: SHARES.get(name, 1))
    arguments = make_parser(names).parse_args()
    # `vmmref` would apply it, and the fuzzers would not.
    os.environ.pop("VMMREF_ALLOC_CONF", None)
    try:
        return campaign(arguments, [n for n in names if n in (arguments.only or names)])
    except OSError as error:
        print(f"campaign.py: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
