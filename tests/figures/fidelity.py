"""Times programs that others have timed on real chips, prints the table of docs/fidelity.md, and draws its plot.

The input is a CSV file with the columns `chip`, `op`, `kind` (`match` or `ceiling`), `microseconds` and `hlo`, a path.
"""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean, mean

from matplotlib.figure import Figure

TITLES = {"match": "XLA's code is near a roof", "ceiling": "Better code may be faster"}


@dataclass(frozen=True, order=True)
class Timing:
    kind: str
    chip: str
    op: str
    real: float
    simulated: float

    @property
    def ratio(self) -> float:
        return self.simulated / self.real


def simulate(tpuc: str, row: dict[str, str]) -> Timing:
    command = [tpuc, "run", row["hlo"], "--target", row["chip"], "--timing-only", "--report", "-"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return Timing(row["kind"], row["chip"], row["op"], float(row["microseconds"]), 1e6 * report["seconds"])


def print_table(timings: list[Timing], kind: str) -> None:
    print(f"\n{kind}\n| Chip | Op | Rows | Simulated over real | Least | Most | Mean error |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for (chip, op), group in groupby(timings, lambda timing: (timing.chip, timing.op)):
        print(f"| {chip} | `{op}` | {summary([timing.ratio for timing in group])} |")
    print(f"| **All** | | {summary([timing.ratio for timing in timings])} |")


def summary(ratios: list[float]) -> str:
    error = mean(abs(ratio - 1) for ratio in ratios)
    return f"{len(ratios)} | {geometric_mean(ratios):.2f} | {min(ratios):.2f} | {max(ratios):.2f} | {error:.1%}"


def plot(timings: list[Timing], path: Path) -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    chips = sorted({timing.chip for timing in timings})
    for (kind, title), axes in zip(TITLES.items(), figure.subplots(1, 2), strict=True):
        for number, chip in enumerate(chips):
            points = [(each.real, each.simulated) for each in timings if (each.kind, each.chip) == (kind, chip)]
            if points:
                axes.loglog(*zip(*points, strict=True), "o", markersize=4, alpha=0.7, color=f"C{number}", label=chip)
        limits = axes.get_xlim()
        axes.plot(limits, limits, "--", color="grey", linewidth=1, label="equal")
        axes.set(title=title, xlabel="real microseconds", ylabel="simulated microseconds")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tpuc")
    parser.add_argument("timings", type=Path)
    parser.add_argument("--plot", type=Path, default=Path("docs/fidelity.png"))
    options = parser.parse_args()
    with options.timings.open() as file:
        timings = sorted(simulate(options.tpuc, row) for row in csv.DictReader(file))
    for kind in TITLES:
        print_table([timing for timing in timings if timing.kind == kind], kind)
    plot(timings, options.plot)


if __name__ == "__main__":
    main()
