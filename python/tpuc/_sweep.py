"""Times one function on many machines, or under many shardings.

JAX traces and partitions in the calling process. The workers get only text, so they need neither JAX nor the function.
"""

from __future__ import annotations

import itertools
import multiprocessing
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from tpuc import _jax_internals, _lowering, _native
from tpuc._export import export
from tpuc._jit import jit
from tpuc._program import Program, Settings, Source
from tpuc._slice import Slice, SliceLike
from tpuc._target import Target, TargetLike

# The function's arguments, or what makes them for a number of devices.
Arguments: TypeAlias = Sequence[Any] | Callable[[int], Sequence[Any]]
Row: TypeAlias = dict[str, Any]

FIGURES = ("seconds", "cycles", "roofline_share", "mxu_use", "hbm_use", "peak_hbm_bytes", "joules")


class Table(list[Row]):
    """A row for each point of a sweep. It prints as a table, and `pandas.DataFrame` takes it."""

    def __repr__(self) -> str:
        lines = [["arguments", "target", "slice", "devices", "ms", "MXU", "HBM", "link", ""]]
        for row in self:
            figures = ["-"] * 4
            if row["error"] is None:
                shares = [f"{row[key]:.1%}" for key in ("mxu_use", "hbm_use", "link_use")]
                figures = [f"{1e3 * row['seconds']:.3f}", *shares]
            names = [str(row[key] or "-") for key in ("arguments", "target", "slice", "devices")]
            lines.append([*names, *figures, (row["error"] or "").partition("\n")[0]])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


@dataclass(frozen=True)
class _Job:
    hlo: str
    places: Sequence[int] | None
    target_file: str
    slice: Slice | None
    options: tuple[int, str, Sequence[str]]


def sweep(
    function: Callable[..., Any],
    arguments: Arguments | Mapping[str, Arguments],
    *,
    targets: Iterable[TargetLike] | TargetLike = "v3",
    slices: Iterable[SliceLike] | SliceLike = None,
    executor: Executor | None = None,
    opt_level: int = 2,
    matmul_precision: str = "default",
    disable: Sequence[str] = (),
    **jit_options: Any,
) -> Table:
    """Times `function` from shapes, for each choice of arguments, target and slice. Other options go to `jit`.

    A point that cannot run, as for want of HBM, has the reason in its row's `error`.
    """
    choices = arguments if isinstance(arguments, Mapping) else {"": arguments}
    chips = [each if isinstance(each, Target) else Target(each) for each in _listed(targets)]
    points = list(itertools.product(choices.items(), chips, map(Slice._of, _listed(slices))))
    options, jitted = (opt_level, matmul_precision, disable), jit(function, **jit_options)
    # A forked process could inherit a lock that one of JAX's threads holds.
    workers = executor or ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))
    table, futures = Table(), dict[int, Future[Row]]()
    try:
        for (name, given), target, slice in points:
            settings = Settings.of(target, slice, *options)
            devices = slice.chips * settings.devices_per_chip if slice else 1
            row = {"arguments": name, "target": target.name, "slice": str(slice or ""), "devices": devices}
            table.append(row | _failed(None))
            try:
                hlo, places = _exported(jitted, given(devices) if callable(given) else given, settings)
                futures[len(table) - 1] = workers.submit(_time, _Job(hlo, places, target.to_toml(), slice, options))
            except _native.Error as error:
                table[-1] |= _failed(error)
        for number, future in futures.items():
            table[number] |= future.result()
    finally:
        if executor is None:
            workers.shutdown(cancel_futures=True)
    return table


def _listed(given: Any) -> list[Any]:
    return [given] if given is None or isinstance(given, str | PathLike | Target | Slice) else list(given)


def _exported(jitted: Any, arguments: Sequence[Any], settings: Settings) -> tuple[str, Sequence[int] | None]:
    import jax

    with _jax_internals.pallas_seeing(settings.device):
        traced, (_, others) = jitted._trace(arguments, {})
        program = export(_lowering.lower(traced, jax.tree.leaves(others)), traced.fun_name, settings)
    return program.hlo, program.placement.places if program.placement else None


def _failed(error: Exception | None) -> Row:
    return dict.fromkeys((*FIGURES, "link_use")) | {"error": error and str(error)}


def _time(job: _Job) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "target.toml"
        path.write_text(job.target_file, encoding="utf-8")
        settings = Settings.of(Target(path), job.slice, *job.options)
    try:
        module = _native.Module(job.hlo.encode(), "<sweep>", False)
        source = Source(module.placed(job.places) if job.places else module, settings)
        report = Program(source.compile(), source, None).report
    except _native.Error as error:
        return _failed(error)
    links = (report.get("slice") or {}).get("links", [])
    return {key: report[key] for key in FIGURES} | {"link_use": max((link["use"] for link in links), default=0.0)}
