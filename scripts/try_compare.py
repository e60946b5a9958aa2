#!/usr/bin/env python3
"""Measures the false alarms of `compare -rerun`, and how much of a real slowdown it finds.

It needs only the two executables, so it can be copied to a GPU machine beside them. Where the first
run shows that the deadline is too near, it takes forward first, and backward as far as time allows.
"""

import argparse
import itertools
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

FAILURE = 254
ALARMS = ("\nREGRESSION:", "\nUNDECIDED:")
SLOWED_RUNS = 2.5  # the time of the slowed run and of its reruns, in unchanged runs


class Trouble(Exception):
    pass


def medians(path: Path) -> dict[tuple[str, str], float]:
    results = json.loads(path.read_text())["results"]
    return {(r["id"], r["backend"]): r["time_ms"]["median"] for r in results if r["time_ms"]}


def rows_with(verdicts: tuple[str, ...], table: str) -> list[str]:
    return [line for line in table.splitlines() if line.startswith(verdicts)]


@dataclass
class Part:
    """The cases of one direction, or all."""

    name: str
    runs: list[Path] = field(default_factory=list)
    seconds: float = 0  # of a run
    slowed: Path | None = None


class Trial:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.out: Path = options.out
        self.start = time.monotonic()
        self.whole = True

    def left(self) -> float:
        return float(self.start + self.options.deadline - time.monotonic())

    def say(self, text: str) -> None:
        line = f"[{time.monotonic() - self.start:5.1f} s] {text}"
        print(line, flush=True)
        with (self.out / "figures.txt").open("a") as figures:
            print(line, file=figures)

    def call(self, name: str, words: list[str], slowed: bool, *signs_of_an_end: str) -> str:
        """Returns the program's output, which is also kept as NAME.txt."""
        program = self.options.slowed if slowed else self.options.bench
        environment = os.environ | ({"FMHA_SLOWER": str(self.options.percent)} if slowed else {})
        if self.left() <= 0:
            raise Trouble(f"the deadline came before {name}")
        log = self.out / f"{name}.txt"
        try:
            with log.open("w") as file:
                status = subprocess.run(
                    [program, *words],
                    env=environment,
                    stdout=file,
                    stderr=file,
                    timeout=self.left(),
                ).returncode
        except subprocess.TimeoutExpired:
            raise Trouble(f"the deadline came during {name}") from None
        text = log.read_text()
        if status != 0 and not (status == FAILURE and any(s in text for s in signs_of_an_end)):
            raise Trouble(f"{name} ended with status {status}: {text[-400:]}")
        return text

    def measure(self, part: Part, name: str, slowed: bool = False) -> Path:
        path = self.out / f"{part.name}-{name}.json"
        direction = [] if part.name == "all" else [f"-direction={part.name}"]
        before = self.left()
        flags = [*shlex.split(self.options.flags), *direction, f"-jsonfile={path}"]
        self.call(path.stem, flags, slowed, " unverified")  # one failed case leaves the others
        part.seconds = before - self.left()
        self.say(f"{path.name}: {len(medians(path))} cases in {part.seconds:.1f} s")
        return path

    def compare(self, base: Path, new: Path, threshold: str, slowed: bool, rerun: bool) -> str:
        name = f"{base.stem}_{new.stem}_{threshold}{'_rerun' if rerun else ''}"
        words = ["compare", str(base), str(new), f"-threshold={threshold}", f"-rerun={int(rerun)}"]
        return self.call(name, words, slowed, *ALARMS)

    def first_run(self) -> list[Part]:
        whole = Part("all")
        whole.runs.append(self.measure(whole, "1"))
        fits = whole.seconds * (self.options.runs - 1 + SLOWED_RUNS) < self.left()
        if fits and not self.options.split:
            return [whole]
        file = json.loads(whole.runs[0].read_text())
        parts = []
        for direction in ("fwd", "bwd"):
            results = [result for result in file["results"] if result["direction"] == direction]
            if results:
                parts.append(Part(direction, [self.out / f"{direction}-1.json"]))
                parts[-1].runs[0].write_text(json.dumps(file | {"results": results}))
        return parts

    def unchanged_runs(self, part: Part, spare: float) -> None:
        while len(part.runs) < self.options.runs and self.left() > part.seconds * (1 + spare):
            part.runs.append(self.measure(part, str(len(part.runs) + 1)))
        if len(part.runs) < self.options.runs:
            raise Trouble(f"{part.name}: the deadline leaves time for {len(part.runs)} runs")

    def slowed_run(self, part: Part) -> None:
        part.slowed = self.measure(part, "slowed", slowed=True)
        before = [medians(run) for run in part.runs]
        ratios = [
            ms / statistics.median(run[case] for run in before)
            for case, ms in medians(part.slowed).items()
            if all(case in run for run in before)
        ]
        self.say(
            f"{part.name}: medians slowed by {statistics.geometric_mean(ratios):.4f}, "
            f"from {min(ratios):.4f} to {max(ratios):.4f}"
        )
        tables = [self.compare(run, part.slowed, "3", True, rerun=False) for run in part.runs]
        counts = [len(rows_with(("slower",), table)) for table in tables]
        self.say(f"{part.name}: flagged with no rerun, against each run: {counts} of {len(ratios)}")

    def false_alarms(self, part: Part, threshold: str) -> None:
        pairs = list(itertools.combinations(part.runs, 2))
        alarms = reruns = done = 0
        try:
            for base, new in pairs:
                table = self.compare(base, new, threshold, False, rerun=True)
                done += 1
                reruns += len(rows_with(("timing ",), table))
                alarms += any(alarm in table for alarm in ALARMS)
                for row in rows_with(("broken", "missing", "slower", "unsure"), table):
                    self.say(f"  {base.name} {new.name}: {row}")
        finally:
            self.say(
                f"{part.name}, threshold {threshold}: false alarms in {alarms} of {done} pairs, "
                f"after {reruns} reruns; {len(pairs) - done} pairs left"
            )

    def power(self, part: Part, threshold: str) -> None:
        if part.slowed is None:
            return
        table = self.compare(part.runs[-1], part.slowed, threshold, True, rerun=True)
        self.say(
            f"{part.name}, threshold {threshold}: {len(rows_with(('slower',), table))} of "
            f"{len(medians(part.slowed))} slowed cases flagged, "
            f"after {len(rows_with(('timing ',), table))} reruns"
        )
        for row in rows_with(("broken", "missing", "unsure", "same", "faster"), table):
            self.say(f"  {row}")

    def attempt(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            step(*arguments)
        except (Trouble, OSError, ValueError) as trouble:
            self.say(str(trouble))
            self.whole = False

    def conduct(self) -> None:
        parts = self.first_run()
        for part in parts:
            self.attempt(self.unchanged_runs, part, 0 if part is parts[0] else SLOWED_RUNS)
            self.attempt(self.false_alarms, part, "3")
            self.attempt(self.slowed_run, part)
            self.attempt(self.power, part, "3")
            self.attempt(self.false_alarms, part, "1.5")
        for part in parts:
            self.attempt(self.power, part, "1.5")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("bench", type=os.path.abspath, help="fmha_bench")
    parser.add_argument("slowed", type=os.path.abspath, help="fmha_gpu_tests")
    parser.add_argument("--out", type=Path, required=True, help="a directory for all results")
    parser.add_argument("--deadline", type=float, default=600, help="seconds for everything")
    parser.add_argument("--flags", default="-config=dense -v=0 -backend=native", help="of a run")
    parser.add_argument("--runs", type=int, default=7, help="unchanged runs")
    parser.add_argument("--split", action="store_true", help="by direction, whatever the time")
    parser.add_argument("--percent", type=float, default=5, help="of the slowdown")
    options = parser.parse_args()
    for program in (options.bench, options.slowed):
        if not (os.path.isfile(program) and os.access(program, os.X_OK)):
            parser.error(f"{program} is no executable")
    if options.runs < 2:
        parser.error(f"--runs={options.runs} makes no pair; use 2 or more")
    return options


def main() -> int:
    options = read_options()
    options.out.mkdir(parents=True, exist_ok=True)
    trial = Trial(options)
    trial.attempt(trial.conduct)
    return 0 if trial.whole else 1


if __name__ == "__main__":
    sys.exit(main())
