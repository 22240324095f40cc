#!/usr/bin/env python3
"""Runs clang-tidy on the given sources, as the unity build in BUILD groups them.

clang-tidy spends most of its time on system headers, so one run for each target is several times
faster than one for each file.

Usage: ci/tidy.py BUILD SOURCE...
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# For each function. With the default of 225,000, the analyzer takes nearly half of CI's time.
MOST_NODES = 15_000


@dataclass
class Unit:
    sources: list[Path]
    flags: list[str]


def units_of(build: Path, wanted: set[Path]) -> list[Unit]:
    """The units that cover `wanted`. A source that several targets compile is in the first."""
    units = []
    left = set(wanted)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        sources = [file]
        if file.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.*)"', file.read_text())]
        if left.intersection(sources):
            left.difference_update(sources)
            words = shlex.split(entry["command"])
            units.append(Unit(sources, words[1 : words.index("-o")]))
    if left:
        sys.exit(f"{build} does not compile: {' '.join(sorted(map(str, left)))}")
    return units


def tidy(unit: Unit, file: Path) -> bool:
    include = '#include "{}"  // NOLINT(bugprone-suspicious-include)\n'
    file.write_text("".join(include.format(source) for source in unit.sources))
    configs = (folder / ".clang-tidy" for folder in unit.sources[0].parents)
    command = ["clang-tidy", "--quiet", f"--config-file={next(filter(Path.exists, configs))}"]
    # The compiler has its own say on warnings, and GCC's flags are not all Clang's.
    flags = [*unit.flags, "-Wno-unknown-warning-option", "-fno-caret-diagnostics"]
    # Recent versions of Clang reject the way in which fmt 9 checks its format strings.
    flags += ["-DFMT_CONSTEVAL="]
    flags += ["-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={MOST_NODES}"]
    return subprocess.run([*command, file, "--", *flags], check=False).returncode == 0


def main() -> int:
    build, *sources = (Path(argument).resolve() for argument in sys.argv[1:])
    units = units_of(build, set(sources))
    units.sort(key=lambda unit: -sum(source.stat().st_size for source in unit.sources))
    # The static analyzer looks into included sources only under this name.
    files = [build / f"UnifiedSource{index}.cpp" for index in range(len(units))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(tidy, units, files))) else 1


if __name__ == "__main__":
    sys.exit(main())
