"""The program of one device for a lowered function, sharded or not."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from tpuc import _callbacks, _native, _stablehlo
from tpuc._lowering import Lowering
from tpuc._placement import Placement, places
from tpuc._program import Settings


@dataclass(frozen=True)
class Export:
    hlo: str
    module: _native.Module
    # For a program of several devices.
    placement: Placement | None


def parse(hlo: str, name: str) -> _native.Module:
    """For HLO that JAX has just lowered."""
    return _native.Module(_callbacks.claim(hlo).encode(), f"<{name.strip('<>')}>", False)


def export(lowering: Lowering, name: str, settings: Settings) -> Export:
    module = lowering.lowered.compiler_ir()
    devices = _stablehlo.partition_count(module)
    if devices == 1:
        hlo = _stablehlo.convert(module).hlo
        return Export(hlo, parse(hlo, name), None)
    if not settings.has_slice:
        # The parser takes the text as it is only if all is replicated, and then one core can stand for the mesh.
        with contextlib.suppress(_native.Error):
            hlo = _stablehlo.unpartitioned_hlo(module)
            return Export(hlo, parse(hlo, name), None)
    sides, per_chip = settings.options.layout(settings.target, devices)
    order = places(_stablehlo.mesh_shape(module), sides, per_chip, settings.torus_dimensions)
    converted = _stablehlo.convert(module)
    placement = Placement(order, converted.parameters, converted.results)
    return Export(converted.hlo, parse(converted.hlo, name).placed(order), placement)
