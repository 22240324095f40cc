#!/usr/bin/env python3
"""Runs bench_cached against both of PyTorch's modes, and writes the figures and their plot.

Usage: bench/report.py BUILD/bench_cached RESULTS.json PLOT.svg
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

MODES = {"default": "", "expandable": "expandable_segments:True"}
BARS = {
    "vmmref": ("vmmref", "#0072b2"),
    "list": ("list and map", "#999999"),
    "default": ("PyTorch", "#e69f00"),
    "expandable": ("PyTorch, expandable", "#d55e00"),
}
Times = dict[str, dict[str, float]]


def run(bench: str, settings: str) -> Any:
    flags = ["--benchmark_format=json", "--benchmark_min_time=0.15", "--benchmark_repetitions=3"]
    flags.append("--benchmark_enable_random_interleaving=true")
    return json.loads(subprocess.check_output([bench, *flags, settings]))


def measure(bench: str) -> dict[str, Any]:
    """Nanoseconds for each operation: the median over the repetitions."""
    samples: dict[str, dict[str, list[float]]] = {}
    for mode, settings in MODES.items():
        result = run(bench, settings)
        for row in result["benchmarks"]:
            workload, contender = row["run_name"].split("/")[:2]
            if row["run_type"] == "iteration":
                key = mode if contender == "torch" else contender
                samples.setdefault(workload, {}).setdefault(key, []).append(row["cpu_time"])
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return {
        "cpu": next((line.split(": ")[1] for line in lines if "model name" in line), "unknown"),
        "torch": result["context"]["torch"].split(" expandable")[0],
        "ns_per_operation": {
            workload: {key: round(statistics.median(values), 1) for key, values in row.items()}
            for workload, row in sorted(samples.items())
        },
    }


def plot(times: Times) -> str:
    traces = {name: row for name, row in times.items() if not name.startswith("random")}
    scale = 400 / max(max(row.values()) for row in traces.values())
    parts = ['<text x="10" y="20">Nanoseconds for each allocation or free (less is better)</text>']
    y = 36
    for name, row in traces.items():
        parts.append(f'<text x="10" y="{y + 32}">{name}</text>')
        for key, (label, colour) in BARS.items():
            if key not in row:
                continue
            width = row[key] * scale
            parts.append(f'<rect x="150" y="{y}" width="{width:.0f}" height="12" fill="{colour}"/>')
            parts.append(f'<text x="{156 + width:.0f}" y="{y + 11}">{row[key]:.0f} {label}</text>')
            y += 14
        y += 12
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y}"'
    head += ' font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    results = measure(sys.argv[1])
    Path(sys.argv[2]).write_text(json.dumps(results, indent=1) + "\n")
    Path(sys.argv[3]).write_text(plot(results["ns_per_operation"]))


if __name__ == "__main__":
    main()
