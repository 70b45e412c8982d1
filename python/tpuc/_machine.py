"""The chips that JAX sees as its devices, and the part of them that a program runs on."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence

from tpuc._native import Error
from tpuc._placement import Seat, seats_of
from tpuc._program import Settings
from tpuc._slice import Slice
from tpuc._target import Target


class Machine:
    """A slice, or with none a single core."""

    def __init__(self, target: Target, chips: Slice | None) -> None:
        self._settings = functools.cache(lambda part: Settings.of(target, part, 2, "default", ()))
        whole = self._settings(chips)
        self._axes, self._per_chip = whole.torus_dimensions, whole.devices_per_chip
        self._seats = [Seat((0, 0, 0), 0)]
        if chips:
            sides, _ = whole.options.layout(whole.target, chips.chips * self._per_chip)
            self._seats = seats_of(sides, self._per_chip)
        self.device_kind, self._cores = whole.device
        self.hbm_bytes = int(target.figures["hbm_gib"] * self._cores * 2**30)

    @staticmethod
    def of_the_environment() -> Machine:
        settings = {name: value for name in ("TPUC_TARGET", "TPUC_SLICE") if (value := os.environ.get(name))}
        try:
            shape = settings.get("TPUC_SLICE")
            return Machine(Target(settings.get("TPUC_TARGET", "v3")), Slice(shape) if shape else None)
        except Error as error:
            given = " and ".join(f"{name}={value}" for name, value in settings.items())
            raise Error(f"with {given}: {error}") from error

    @property
    def descriptions(self) -> list[tuple[str, dict[str, int | tuple[int, ...]]]]:
        """How each device prints, and its properties."""
        return [
            (
                f"TpucDevice(id={number}, coords={seat.coords}, core_on_chip={seat.core_on_chip})",
                {"coords": seat.coords, "core_on_chip": seat.core_on_chip, "num_cores": self._cores},
            )
            for number, seat in enumerate(self._seats)
        ]

    def part_for(self, devices: Sequence[int]) -> tuple[Settings, list[int]]:
        """The slice that a program of these devices is compiled for, and the place of each on it.

        Devices that fill a box get a slice of that shape. Any others get the smallest that has as many.
        """
        if len(devices) == 1:
            return self._settings(Slice("1") if self._cores > 1 else None), [0]
        seats = [self._seats[device] for device in devices]
        spans = [sorted({seat.coords[axis] for seat in seats}) for axis in range(3)]
        sides = [span[-1] - span[0] + 1 for span in spans]
        within = {seat: place for place, seat in enumerate(seats_of(sides, self._per_chip))}
        if len(within) == len(seats):
            settings = self._settings(Slice("x".join(map(str, sides[: self._axes]))))
            moved = (tuple(at - span[0] for at, span in zip(seat.coords, spans, strict=True)) for seat in seats)
            places = [within[Seat(coords, seat.core_on_chip)] for coords, seat in zip(moved, seats, strict=True)]
            with contextlib.suppress(Error):
                settings.options.layout(settings.target, len(devices))
                return settings, places
        ranks = {device: rank for rank, device in enumerate(sorted(devices))}
        return self._settings(None), [ranks[device] for device in devices]
