"""Where a mesh's devices lie on a slice, and how a global array is dealt out to them."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What the real chips call themselves. Libraries choose block sizes and mesh layouts by that.
DEVICE_KINDS = {
    "v2": "TPU v2",
    "v3": "TPU v3",
    "v4": "TPU v4",
    "v5e": "TPU v5 lite",
    "v5p": "TPU v5",
    "v6e": "TPU v6 lite",
    "v7": "TPU7x",
}
# JAX lays a mesh out by the kind of chip. These stand for all with as many axes, and as many devices on a chip.
KINDS = {(2, 1): "TPU v5 lite", (2, 2): "TPU v3", (3, 1): "TPU v4", (3, 2): "TPU7x"}


@dataclass(frozen=True)
class Seat:
    """Where a device lies on its slice, in JAX's words."""

    coords: tuple[int, ...]
    core_on_chip: int


@dataclass(frozen=True)
class _Device:
    """As much of a TPU as JAX looks at."""

    id: int
    coords: tuple[int, ...]
    core_on_chip: int
    device_kind: str
    platform: str = "tpu"
    process_index: int = 0


def lay_out(shape: Sequence[int], seats: Sequence[Any], kind: str, **options: bool) -> NDArray[np.int_] | None:
    """The mesh that JAX would make of real TPUs with these `coords` and `core_on_chip`, as positions in `seats`."""
    from jax.experimental.mesh_utils import create_device_mesh

    devices = [_Device(number, tuple(seat.coords), seat.core_on_chip, kind) for number, seat in enumerate(seats)]
    for may_split in (False, True):
        # JAX refuses some meshes with each of these.
        with contextlib.suppress(AssertionError, NotImplementedError, ValueError):
            laid = create_device_mesh(shape, devices, allow_split_physical_axes=may_split, **options)
            return np.reshape([device.id for device in laid.flat], laid.shape)
    return None


def seats_of(sides: Sequence[int], per_chip: int) -> list[Seat]:
    """Of one slice's devices, in the order of their numbers."""
    width, depth, height = sides[:3]
    everywhere = itertools.product(range(height), range(depth), range(width), range(per_chip))
    return [Seat((x, y, z), core) for z, y, x, core in everywhere]


def places(mesh: Sequence[int], sides: Sequence[int], per_chip: int, axes: int) -> list[int]:
    """For each device of a mesh in row-major order, its number on the slices. The mesh's first axis runs over those."""
    slices, count, seats = sides[3], math.prod(mesh), seats_of(sides, per_chip)
    kind = KINDS.get((axes, per_chip))
    if kind is None or mesh[0] % slices or count != slices * len(seats):
        return list(range(count))
    laid = lay_out((mesh[0] // slices, *mesh[1:]), seats, kind)
    if laid is None:
        return list(range(count))
    return [number * len(seats) + int(position) for number in range(slices) for position in laid.flat]


@dataclass(frozen=True)
class Placement:
    """The shardings of a program's parameters and results, and the place of each device that they name."""

    places: Sequence[int]
    parameters: Sequence[Any]
    results: Sequence[Any]

    def split(self, parameter: int, whole: NDArray[Any], piece: Sequence[int]) -> NDArray[Any]:
        """Gives each device's piece, along a new first axis. Pieces at an edge are filled up with zeros."""
        pieces = np.zeros((len(self.places), *piece), whole.dtype)
        for place, in_whole, in_piece in self._tiles(self.parameters[parameter], whole.shape, piece):
            pieces[(place, *in_piece)] = whole[in_whole]
        return pieces

    def join(self, result: int, pieces: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
        whole = np.empty(shape, pieces.dtype)
        # Where several devices hold a piece, the first one's counts.
        for place, in_whole, in_piece in reversed(self._tiles(self.results[result], shape, pieces.shape[1:])):
            whole[in_whole] = pieces[(place, *in_piece)]
        return whole

    def _tiles(self, sharding: Any, shape: Sequence[int], piece: Sequence[int]) -> list[tuple[int, Any, Any]]:
        """Each device's place, and the elements that it holds: as an index into the whole, and into its piece."""
        if not sharding.is_tiled():
            return [(place, (...,), (...,)) for place in self.places]
        tiles = []
        positions = np.ndindex(*sharding.tile_assignment_dimensions())
        for device, position in zip(sharding.tile_assignment_devices(), positions, strict=True):
            # Further axes of the assignment hold copies.
            starts = [min(number * length, size) for number, length, size in zip(position, piece, shape, strict=False)]
            ends = [min(start + length, size) for start, length, size in zip(starts, piece, shape, strict=True)]
            in_piece = tuple(slice(end - start) for start, end in zip(starts, ends, strict=True))
            tiles.append((self.places[device], tuple(map(slice, starts, ends)), in_piece))
        return tiles
