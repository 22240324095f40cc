#!/usr/bin/env python3
"""Changes a copy of the allocator or of the oracle's monitors, one mutant at a time, and reports
which tests notice first.

Exit status: 0 both targets are met, 1 one is missed, 2 the run could not be made.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from mutate_faults import BEYOND_THE_MODEL, FAULTS, THREAD_FAULTS, Fault
from mutate_layers import (
    Layer,
    Run,
    allocator_layers,
    model_layers,
    monitor_layers,
    run,
    thread_layers,
)
from mutate_source import Mutant, from_fault, mechanical, silenced
from mutate_tree import ALLOCATOR, MONITORS, ROOT, SetupError, Tree, output_of

TARGET_PERCENT = 95


@dataclass(frozen=True)
class Verdict:
    # None if the mutant survived.
    layer: Layer | None
    run: Run


class Judge:
    def __init__(
        self, tree: Tree, check_seconds: int, layers: Callable[[Path, Path, int], list[Layer]]
    ) -> None:
        self.tree = tree
        tree.configure(coverage=False)
        self.layers = layers(tree.source, tree.binary, check_seconds)
        self.limit_seconds: dict[str, float] = {}
        for layer in self.layers:
            tree.build(layer.targets)
            clean = run(layer, check_seconds + 600)
            if clean.failure:
                raise SetupError(f"'{layer.name}' does not pass without a mutant: {clean.failure}")
            self.limit_seconds[layer.name] = 3 * clean.seconds + 3
            print(f"unchanged: {layer.name} passes in {clean.seconds:.2f} s", flush=True)

    def first_to_notice(self) -> Verdict:
        for layer in self.layers:
            self.tree.build(layer.targets)
            if (result := run(layer, self.limit_seconds[layer.name])).failure:
                return Verdict(layer, result)
        return Verdict(None, Run(0))

    def require_failure_of(self, mutant: Mutant) -> None:
        programs = next(layer for layer in self.layers if layer.name == "programs")
        own = tuple(c for c in programs.commands if Path(c[-1]).name == mutant.program)
        if not run(replace(programs, commands=own), self.limit_seconds["programs"]).failure:
            raise SetupError(f"{mutant.program} does not fail under {mutant.name}")
        print(f"    {mutant.program} fails too")

    def verdicts(self, mutants: Sequence[Mutant], must_compile: bool) -> Iterator[Verdict]:
        for mutant in mutants:
            with self.tree.changed(mutant.file, mutant.text):
                try:
                    self.tree.build(self.layers[0].targets)
                except SetupError as error:
                    if must_compile:
                        raise SetupError(f"{mutant.name} does not compile: {error}") from error
                    print(f"{mutant.name:54} does not compile; not counted", flush=True)
                    continue
                verdict = self.first_to_notice()
                print(describe(mutant, verdict), flush=True)
                if mutant.program:
                    self.require_failure_of(mutant)
            yield verdict


def describe(mutant: Mutant, verdict: Verdict) -> str:
    layer, result = verdict.layer, verdict.run
    fate = f"{layer.name:16} {result.seconds:5.2f} s  {result.failure}" if layer else "SURVIVED"
    return f"{mutant.name:54} {fate}" + (f"\n    {mutant.change}" if mutant.change else "")


def summary(group: str, verdicts: Sequence[Verdict]) -> str:
    counts = Counter(verdict.layer.name for verdict in verdicts if verdict.layer)
    shares = ", ".join(f"{name} {count}" for name, count in counts.most_common())
    return f"{group}: {counts.total()} of {len(verdicts)} noticed" + (shares and f" ({shares})")


def targets_met(
    faults: Sequence[Verdict], sample: Sequence[Verdict], requires: Sequence[Verdict] = ()
) -> bool:
    noticed = sum(verdict.layer is not None for verdict in sample)
    all_generated = all(verdict.layer and verdict.layer.generated for verdict in faults)
    all_fire = all(verdict.layer for verdict in requires)
    return all_generated and all_fire and 100 * noticed >= TARGET_PERCENT * len(sample)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only mutants whose names hold one of these")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--monitors", action="store_true", help="in place of the allocator")
    mode.add_argument("--threads", action="store_true", help="only its locks and notifications")
    mode.add_argument("--model", action="store_true", help="ask only the proved model")
    parser.add_argument("--count", type=int, default=120, help="of mechanical mutants (120)")
    parser.add_argument("--seed", type=int, default=1, help="for drawing them (1)")
    parser.add_argument("--seconds", type=int, default=3, help="for `vmmref check` (3)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="for building")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/mutation")
    options = parser.parse_args()
    if options.count < 0 or options.seconds < 1 or options.jobs < 1:
        parser.error("--count must be at least 0, and --seconds and --jobs at least 1")
    return options


def mutate(options: argparse.Namespace) -> bool:
    def wanted(mutant: Mutant) -> bool:
        return not options.names or any(name in mutant.name for name in options.names)

    part = MONITORS if options.monitors else ALLOCATOR
    sources = part.sources()
    # Unlike the mechanical ones, all of these are run.
    faults: Sequence[Fault] = THREAD_FAULTS if options.threads else FAULTS
    if options.model:
        faults = tuple(replace(f, program="") for f in FAULTS if f.name not in BEYOND_THE_MODEL)
    fixed = silenced(sources) if options.monitors else [from_fault(f, sources) for f in faults]
    fixed = list(filter(wanted, fixed))
    drawn = [] if options.threads else list(filter(wanted, mechanical(sources, options.seed)))
    if not fixed and not drawn:
        raise SetupError(f"no mutant's name holds {' or '.join(options.names)}")
    usual = monitor_layers if options.monitors else allocator_layers
    layers = thread_layers if options.threads else model_layers if options.model else usual
    if options.model:
        output_of(ROOT / "ci/prove.sh")
    judge = Judge(Tree(options.folder, options.jobs, part), options.seconds, layers)
    known = list(judge.verdicts(fixed, must_compile=True))
    sample = list(islice(judge.verdicts(drawn, must_compile=False), options.count))
    print(summary("silenced requires" if options.monitors else "known faults", known))
    print(summary(f"mechanical, drawn from {len(drawn)}", sample))
    any_layer_will_do = options.monitors or options.threads
    if options.model:
        # Much of the allocator is not in the model, so the sample has no target.
        return targets_met(known, [])
    return targets_met([], sample, known) if any_layer_will_do else targets_met(known, sample)


def main() -> int:
    try:
        return 0 if mutate(parse_options()) else 1
    except SetupError as error:
        print(f"mutate: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
