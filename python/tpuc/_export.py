"""The program of one device for a lowered function, sharded or not."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

from tpuc import _native, _partition
from tpuc._lowering import Lowering
from tpuc._placement import Placement, places
from tpuc._program import Settings


@dataclass(frozen=True)
class Export:
    hlo: str
    module: _native.Module
    # For a program of several devices.
    placement: Placement | None


def export(lowering: Lowering, name: str, settings: Settings) -> Export:
    def parse(hlo: str) -> _native.Module:
        return _native.Module(hlo.encode(), f"<{name.strip('<>')}>", False)

    devices = _partition.device_count(lowering.lowered)
    if devices == 1:
        return Export(lowering.hlo, parse(lowering.hlo), None)
    if not settings.has_slice:
        # The parser takes the text as it is only if all is replicated, and then one core can stand for the mesh.
        with contextlib.suppress(_native.Error):
            return Export(lowering.hlo, parse(lowering.hlo), None)
    order = _places(lowering.lowered, devices, settings)
    partitioned = _partition.partition(lowering.lowered)
    placement = Placement(order, partitioned.parameters, partitioned.results)
    return Export(partitioned.hlo, parse(partitioned.hlo).placed(order), placement)


def _places(lowered: Any, devices: int, settings: Settings) -> list[int]:
    sides, per_chip = settings.options.layout(settings.target, devices)
    return places(_partition.mesh_shape(lowered), sides, per_chip, settings.torus_dimensions)
