"""What a script has cost: the reports of all that ran on the simulator, and their sums."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike

from tpuc import _native, _recording_files
from tpuc._report import Report

MOST_ROWS = 20

_active: list[Recording] = []


class Listener:
    """Hears each run of one program. Runs that go alike share a report, so that a long recording stays small."""

    def __init__(self) -> None:
        self._last: Report | None = None

    def __call__(self, native: _native.Report) -> None:
        if not _active:
            self._last = None
            return
        report = self._last
        if report is None or not report._native.is_like(native):
            report = Report(native)
        self._last = report
        for recording in _active:
            recording._runs.append((self, report))


@dataclass(frozen=True)
class ProgramCost:
    """The runs of one program in a recording."""

    name: str
    devices: int
    runs: int
    seconds: float
    # Of its longest run.
    report: Report


class Recording:
    """Prints as a table by program. Made by `record`."""

    def __init__(self) -> None:
        self._runs: list[tuple[Listener, Report]] = []

    @property
    def reports(self) -> list[Report]:
        """One for each execution, in order."""
        return [report for _, report in self._runs]

    @property
    def seconds(self) -> float:
        """The time on the chips, with the executions one after another."""
        return sum((report.seconds for report in self.reports), 0.0)

    @property
    def programs(self) -> list[ProgramCost]:
        """The costliest first. A function that ran with several shapes is as many programs."""
        by_program: dict[Listener, list[Report]] = {}
        for listener, report in list(self._runs):
            by_program.setdefault(listener, []).append(report)
        return sorted(map(_cost_of, by_program.values()), key=lambda cost: -cost.seconds)

    def __repr__(self) -> str:
        rows = self._rows(self.programs)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = (
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip() for name, *figures in rows
        )
        return "\n".join(lines)

    def _rows(self, costs: list[ProgramCost]) -> list[list[str]]:
        """The heading, the costliest programs, the others together, and the total."""
        total = self.seconds

        def row(name: str, devices: str, some: list[ProgramCost], mxu_use: str) -> list[str]:
            seconds = sum(cost.seconds for cost in some)
            share = f"{seconds / total:.1%}" if total else ""
            return [name, devices, f"{sum(cost.runs for cost in some):,}", _duration(seconds), share, mxu_use]

        rows = [["program", "devices", "runs", "time", "share", "MXUs busy"]]
        shown, others = costs[:MOST_ROWS], costs[MOST_ROWS:]
        rows += [row(cost.name, str(cost.devices), [cost], f"{cost.report['mxu_use']:.1%}") for cost in shown]
        if others:
            rows.append(row(f"{len(others)} more", "", others, ""))
        return [*rows, row("total", "", costs, "")]

    def write_trace(self, path: str | PathLike[str]) -> None:
        """Writes one trace of all the executions, which ui.perfetto.dev opens."""
        _native.write_file(path, _recording_files.trace(self.reports))

    def write_html(self, path: str | PathLike[str]) -> None:
        """Writes one page with the table, and under each of its programs that program's own page."""
        costs = self.programs
        reports = [cost.report for cost in costs[:MOST_ROWS]]
        _native.write_file(path, _recording_files.page(self._rows(costs), reports))


@contextlib.contextmanager
def record() -> Iterator[Recording]:
    """Gathers a report for each execution until the block ends, on any thread: by JAX's devices and by `tpuc.jit`."""
    recording = Recording()
    _active.append(recording)
    try:
        yield recording
    finally:
        _active.remove(recording)


def _cost_of(reports: list[Report]) -> ProgramCost:
    longest = max(reports, key=lambda report: report.cycles)
    devices = longest["slice"]["devices"] if longest.get("slice") else 1
    return ProgramCost(longest["program"], devices, len(reports), sum(report.seconds for report in reports), longest)


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3f} {unit}"
    return f"{seconds * 1e6:.3f} µs"
