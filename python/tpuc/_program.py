"""HLO text and NumPy arrays, with no need of JAX."""

from __future__ import annotations

import contextlib
import copy
import threading
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tpuc import _arrays, _native, _recording, _stablehlo
from tpuc._placement import DEVICE_KINDS, KINDS
from tpuc._report import Report
from tpuc._slice import Slice, SliceLike
from tpuc._target import Target, TargetLike

# An input up to this size is always worth giving to a timing-only run.
FEW_ELEMENTS = 1 << 16


class Exported(Protocol):
    """As much of `jax.export.Exported` as is needed."""

    @property
    def mlir_module_serialized(self) -> bytes: ...


ModuleLike: TypeAlias = str | PathLike[str] | bytes | bytearray | Exported


@dataclass(frozen=True)
class Settings:
    """The compiler's options, checked."""

    target: _native.Target
    options: _native.Options
    torus_dimensions: int
    has_slice: bool
    devices_per_chip: int
    # What JAX is told of each device: its kind, and its cores.
    device: tuple[str, int]

    @staticmethod
    def of(
        target: TargetLike, slice: SliceLike, opt_level: int, matmul_precision: str, disable: Sequence[str]
    ) -> Settings:
        chip = target if isinstance(target, Target) else Target(target)
        names = disable.split(",") if isinstance(disable, str) else disable
        chips = Slice._of(slice)
        options = _native.Options(str(opt_level), matmul_precision, names, chips._to_native() if chips else None)
        figures = chip.figures
        axes, cores = int(figures["torus_dimensions"]), int(figures["cores_per_chip"])
        per_chip = 1 if figures["megacore"] else cores
        kind = DEVICE_KINDS.get(chip.name) or KINDS.get((axes, per_chip), "TPU")
        device = (kind, cores // per_chip if chips else 1)
        return Settings(chip._native, options, axes, chips is not None, per_chip, device)


@dataclass(frozen=True)
class Source:
    """What a program was compiled from."""

    module: _native.Module
    settings: Settings

    def compile(self) -> _native.Program:
        return self.module.compile(self.settings.target, self.settings.options)


class Executable:
    """What `Program` and `Compiled` share. They differ in how arguments become a list of arrays, and back."""

    def __init__(self, native: _native.Program, source: Source | None, max_cycles: int | None) -> None:
        self._native = native
        self._source = source
        self._max_cycles = max_cycles
        self._parameters = native.parameters()
        self._device: _native.Device | None = None
        self._resident: dict[int, weakref.ref[Any]] = {}
        self._report: Report | None = None
        # What the timing-only run behind `report` may use, by parameter number.
        self._known: dict[int, ArrayLike] = {}
        self._callbacks: _native.Callbacks | None = None
        self._listener = _recording.Listener()
        self._lock = threading.Lock()

    @property
    def report(self) -> Report:
        """The report of the last call. Before any, it comes from a timing-only run, which counts the same cycles."""
        if self._report is None:
            self._report = self._time(self._known)
        return self._report

    def listing(self, kernel: str | int | None = None) -> str:
        """The bundles of the whole program, or of the kernel with this name, number or HLO instruction."""
        return self._native.listing(None if kernel is None else str(kernel))

    def emit(self, stage: str) -> str:
        """A stage of the compiler, as `tpuc compile --emit` prints it."""
        source = self._needed_source("emit")
        return source.module.emit(stage, source.settings.target, source.settings.options)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the binary, for `tpuc.load` or `tpuc run`."""
        _native.write_file(path, self._native.to_bytes())

    def _needed_source(self, method: str) -> Source:
        if self._source is None:
            raise _native.Error(f"{method} needs the HLO text, and this program was loaded from a binary")
        return self._source

    def _given(self, number: int, value: ArrayLike) -> _native.Given:
        return _arrays.to_parameter(value, number, self._parameters[number])

    def _time(self, known: dict[int, ArrayLike]) -> Report:
        """Large inputs are slow to copy and seldom matter, so they are used only if the others leave a doubt."""
        known = known if self._native.timing_may_use_inputs() else {}
        few = {number: value for number, value in known.items() if np.size(value) <= FEW_ELEMENTS}
        if len(few) < len(known):
            with contextlib.suppress(_native.NeedsInputs):
                if not (report := self._time_with(few))["made_up_indices"]:
                    return report
        return self._time_with(known)

    def _time_with(self, known: dict[int, ArrayLike]) -> Report:
        numbers = range(len(self._parameters))
        inputs = [self._given(number, known[number]) if number in known else None for number in numbers]
        return Report(self._native.time(inputs, self._max_cycles))

    def _run(self, values: Sequence[ArrayLike]) -> list[NDArray[Any]]:
        _arrays.check_count(self._parameters, len(values))
        if self._callbacks and self._lock.locked():
            # The caller may be a callback of the run that holds the lock.
            return self._twin()._run(values)
        with self._lock:
            self._device = self._device or self._native.load()
            for number, value in enumerate(values):
                if value is not None and number in self._resident and self._resident[number]() is value:
                    continue
                self._resident.pop(number, None)
                self._device.write(number, self._given(number, value))
                if _arrays.is_immutable(value) and not self._native.overwrites(number):
                    self._resident[number] = weakref.ref(value)
            report, results = self._device.run(self._max_cycles, self._callbacks)
            self._report = Report(report)
            self._listener(report)
        return _arrays.from_native(results)

    def _twin(self) -> Self:
        """The same program, with a simulator and a report of its own."""
        twin = copy.copy(self)
        twin._device, twin._resident, twin._report, twin._lock = None, {}, None, threading.Lock()
        return twin

    def _check(self, values: Sequence[ArrayLike], tolerance: float | None) -> str:
        source = self._needed_source("check")
        _arrays.check_count(self._parameters, len(values))
        inputs = [self._given(number, value) for number, value in enumerate(values)]
        results = [_arrays.to_native(result) for result in self._run(values)]
        verdict, nan = source.module.check(self._native, source.settings.options, inputs, results, tolerance)
        if nan:
            warnings.warn(nan, stacklevel=3)
        return verdict


class Program(Executable):
    """A compiled HLO module. Made by `tpuc.compile` or `tpuc.load`."""

    def __call__(self, *inputs: ArrayLike) -> list[NDArray[Any]]:
        """Runs it on the simulator. Tuples are flattened depth first, in the inputs and in the results."""
        return self._run(inputs)

    def time(self, *inputs: ArrayLike | None) -> Report:
        """Counts the cycles of a run, without its results. Any input may be `None`, and the last ones left out."""
        _arrays.check_count(self._parameters, max(len(inputs), len(self._parameters)))
        return self._time({number: value for number, value in enumerate(inputs) if value is not None})

    def check(self, *inputs: ArrayLike, tolerance: float | None = None) -> str:
        """Runs it, and raises `Mismatch` with the first kernel at fault unless the evaluator agrees."""
        return self._check(inputs, tolerance)


def compile(
    hlo: ModuleLike,
    target: TargetLike = "v3",
    *,
    slice: SliceLike = None,
    opt_level: int = 2,
    matmul_precision: str = "default",
    disable: Sequence[str] = (),
    placeholder_constants: bool = False,
    max_cycles: int | None = None,
) -> Program:
    """Compiles HLO or StableHLO: text, bytes, a file's path or a `jax.export.Exported`. Options are the command's."""
    settings = Settings.of(target, slice, opt_level, matmul_precision, disable)
    source = Source(_parse(hlo, placeholder_constants), settings)
    return Program(source.compile(), source, max_cycles)


def load(path: str | PathLike[str], *, max_cycles: int | None = None) -> Program:
    """Reads a `.tpu` binary."""
    return Program(_native.Program(_read(path), fspath(path)), None, max_cycles)


def evaluate(hlo: ModuleLike, *inputs: ArrayLike) -> list[NDArray[Any]]:
    """Runs what `compile` takes on the reference evaluator. Its dots are full f32."""
    module = _parse(hlo, placeholder_constants=False)
    return _arrays.from_native(module.evaluate(_arrays.to_parameters(inputs, module.parameters())))


def _parse(given: ModuleLike, placeholder_constants: bool) -> _native.Module:
    # Any computation has a body between braces.
    if isinstance(given, str) and ("{" in given or "\n" in given):
        code, name = given.encode(), "<hlo>"
    elif isinstance(given, str | PathLike):
        code, name = _read(given), fspath(given)
    elif isinstance(given, bytes | bytearray):
        code, name = bytes(given), "<hlo>"
    elif hasattr(given, "mlir_module_serialized"):
        code, name = given.mlir_module_serialized, "<exported>"
    else:
        raise _native.Error(
            f"expected HLO or StableHLO as text, bytes, a path or an export, not {type(given).__name__}"
        )
    if (mlir := _native.mlir_in(code)) is not None:
        try:
            code, name = _stablehlo.to_hlo(mlir).encode(), f"{name}, as HLO"
        except _native.Error as error:
            raise _native.Error(f"{name}: {error}") from error
    return _native.Module(code, name, placeholder_constants)


def _read(path: str | PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise _native.Error(f"{fspath(path)}: {error.strerror}") from error
