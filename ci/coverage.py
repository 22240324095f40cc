#!/usr/bin/env python3
"""Measures how much of src/allocator/ the generated tests alone reach, and lists the rest.

Exit status: 0 both targets are met, 1 one is missed, 2 the measurement could not be made.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from mutate_layers import allocator_layers, run
from mutate_tree import ALLOCATOR, ROOT, SetupError, Tree, output_of

TARGET_PERCENT = {"lines": 98, "branches": 95}


def measure(tree: Tree, check_seconds: int, folder: Path) -> tuple[Any, str]:
    """Gives llvm-cov's totals, and its counts in LCOV's format."""
    layers = allocator_layers(tree.source, tree.binary, check_seconds)
    generated = [layer for layer in layers if layer.generated]
    tree.configure(coverage=True)
    tree.build(target for layer in generated for target in layer.targets)
    os.environ["LLVM_PROFILE_FILE"] = str(folder / "%p.profraw")
    for layer in generated:
        if failure := run(layer, check_seconds + 600).failure:
            raise SetupError(f"the layer '{layer.name}' does not pass: {failure}")
    profile = folder / "all.profdata"
    output_of("llvm-profdata", "merge", "-o", profile, *folder.glob("*.profraw"))
    # Every program has the same allocator, and this one links all of its files.
    export = ("llvm-cov", "export", tree.binary / "vmmref", f"-instr-profile={profile}")
    sources = tree.source / ALLOCATOR.folder
    summary = json.loads(output_of(*export, "-summary-only", sources))
    return summary["data"][0]["totals"], output_of(*export, "-format=lcov", sources)


def gaps(lcov: str) -> list[str]:
    """The lines that never ran, and those with a branch that was never taken."""
    found: dict[tuple[Path, int], str] = {}
    path = Path()
    for record in lcov.splitlines():
        kind, _, rest = record.partition(":")
        fields = rest.split(",")
        if kind == "SF":
            path = Path(rest)
        elif kind in ("DA", "BRDA") and fields[-1] in ("0", "-"):
            found.setdefault((path, int(fields[0])), "line" if kind == "DA" else "branch")
    return [
        f"{what:6} {file.name}:{line}: {file.read_text().splitlines()[line - 1].strip()}"
        for (file, line), what in sorted(found.items())
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10, help="for `vmmref check` (10)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="for building")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/mutation")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            totals, lcov = measure(
                Tree(options.folder, options.jobs), options.seconds, Path(folder)
            )
    except SetupError as error:
        print(f"coverage: {error}", file=sys.stderr)
        return 2
    print(*gaps(lcov), sep="\n")
    for name, target in TARGET_PERCENT.items():
        figures = "{covered} of {count}, {percent:.1f}%".format(**totals[name])
        print(f"{name}: {figures} (target {target}%)")
    return int(any(totals[name]["percent"] < least for name, least in TARGET_PERCENT.items()))


if __name__ == "__main__":
    sys.exit(main())
