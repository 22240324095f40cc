#!/usr/bin/env python3
"""Repeats on the stand-ins the walks that a GPU has recorded, and prints where they differ.

Usage: tests/shim/walks/compare.py BUILD/tests/shim/shim_walks RECORDING[.xz]...
"""

import lzma
import subprocess
import sys
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path


def main(walks, *recordings):
    families = defaultdict(dict)
    for path in map(Path, recordings):
        data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        for line in data.decode().splitlines():
            family, seed = line.partition(";")[0].split()
            families[family][int(seed)] = line
    differences = 0
    for family, recorded in families.items():
        first, last = min(recorded), max(recorded)
        command = [walks, family, str(first), str(last + 1 - first)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        ours = dict(enumerate(lines.splitlines(), first))
        wrong = [seed for seed, line in recorded.items() if ours.get(seed) != line]
        print(f"{family}: {len(recorded) - len(wrong)} of {len(recorded)} agree")
        for seed in wrong[:3]:
            steps = zip_longest(recorded[seed].split("; "), ours.get(seed, "").split("; "))
            theirs, mine = next(pair for pair in steps if pair[0] != pair[1])
            print(f"  the GPU has {theirs!r} and the stand-ins {mine!r} in {recorded[seed]}")
        differences += len(wrong)
    return 1 if differences or not families else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
