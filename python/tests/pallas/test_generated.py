"""Random kernels of loads, stores, DMAs, loops and branches, against the same statements on NumPy arrays.

`TPUC_KERNELS=2000` runs more of them.
"""

import os
import random

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import IN_HBM, IN_SMEM, assert_gives, numbers, shaped
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

ROWS, COLUMNS = [2, 8, 12, 16, 33, 64, 136], [8, 100, 128, 256, 300, 384]
FUNCTIONS = [
    lambda np, a, b: a,
    lambda np, a, b: a + b,
    lambda np, a, b: np.where(a > b, a * b, -b),
    lambda np, a, b: a - b.max(1, keepdims=True),
    lambda np, a, b: a.sum(0, keepdims=True) + b,
    lambda np, a, b: a[:1] + b[:, -1:],
    lambda np, a, b: np.concatenate([a, b], 1)[:, a.shape[1] // 2 :][:, : a.shape[1]],
    lambda np, a, b: np.concatenate([a, b], 0)[a.shape[0] // 2 :][: a.shape[0]],
    lambda np, a, b: np.sign(a @ b.T) @ b,
    lambda np, a, b: (a.T + b.T.sum(0, keepdims=True)).T,
    lambda np, a, b: a + b.sum(),
]


class OnNumpy:
    np = np

    def __init__(self):
        self.copies = set()

    def span(self, start, size, step):
        return slice(start, start + (size - 1) * step + 1, step)

    def copy(self, name, source, source_place, destination, place):
        self.copies.add(name)
        destination[place] = source[source_place]

    def repeat(self, trips, body):
        for trip in range(trips):
            body(trip)

    def when(self, condition, body):
        if condition:
            body()


class InAKernel:
    np, span = jnp, staticmethod(pl.ds)

    def __init__(self):
        # In the order of their waits.
        self.copies = []

    def copy(self, name, source, source_place, destination, place):
        self.copies.append(name)
        pltpu.sync_copy(source.at[source_place], destination.at[place])

    def repeat(self, trips, body):
        pl.loop(0, trips)(body)

    def when(self, condition, body):
        pl.when(condition)(body)


def place(draw, machine, array, sizes, number, may_stride=False):
    """An index for `array`, where `number` is one that only a run can tell."""
    index = [(number + draw.randrange(3)) % size for size in array.shape[:-2]]
    for axis, (whole, size) in enumerate(zip(array.shape[-2:], sizes, strict=True)):
        step = draw.choice([1, 1, 2, 3]) if may_stride and axis == 0 and 3 * size <= whole else 1
        unit = draw.choice([1, [8, 128][axis], [8, 128][axis]])
        count = (whole - (size - 1) * step - 1) // unit + 1
        start = draw.randrange(count)
        index.append(machine.span(unit * ((start + number) % count if draw.random() < 0.4 else start), size, step))
    return tuple(index)


def run(seed, machine, arrays, far, number, depth=0):
    """The same seed draws the same statements, however often they run."""
    draw = random.Random(seed)
    for statement in range(draw.randrange(1, 5)):
        kind, inner = draw.randrange(8 if depth < 2 else 6), draw.random()
        chosen = draw.sample([*arrays, far], 2) if kind == 5 else draw.choices(arrays, k=3)
        most = [min(array.shape[axis] for array in chosen) for axis in (-2, -1)]
        sizes = [
            draw.choice([size, size, draw.randrange(1, size + 1), min(size, tile)])
            for size, tile in zip(most, (8, 128), strict=True)
        ]
        if kind < 5:
            places = [place(draw, machine, array, sizes, number, array.dtype.itemsize == 4) for array in chosen]
            a, b = (array[at].astype("float32") for array, at in zip(chosen[:2], places, strict=False))
            value = machine.np.clip(draw.choice(FUNCTIONS)(machine.np, a, b), -7, 7)
            chosen[2][places[2]] = machine.np.broadcast_to(value, sizes).astype(chosen[2].dtype)
        elif kind == 5:
            source, destination = (place(draw, machine, array, sizes, number) for array in chosen)
            machine.copy((seed, statement), chosen[0], source, chosen[1], destination)
        elif kind == 6:
            machine.repeat(3, lambda trip, seed=inner: run(seed, machine, arrays, far, number + trip, depth + 1))
        else:
            machine.when(number % 2 == 0, lambda seed=inner: run(seed, machine, arrays, far, number, depth + 1))


@pytest.mark.parametrize(
    "seed", range(int(os.environ.get("TPUC_FIRST_KERNEL", 0)), int(os.environ.get("TPUC_KERNELS", 40)))
)
def test_a_random_kernel(seed):
    def kernel(number, *references):
        for given, own in zip(references[:3], references[4:7], strict=True):
            own[...] = given[...]
        run(seed, in_a_kernel, references[4:7], references[7], number[0])

    def is_reached(wait):
        return in_a_kernel.copies[wait] in on_numpy.copies

    in_a_kernel, on_numpy, draw = InAKernel(), OnNumpy(), random.Random(-seed)
    dtype, number = draw.choice(["float32", "float32", "bfloat16", "int8", "int32"]), draw.randrange(100)
    shapes = [(*draw.choice([(), (), (3,), (2, 2)]), draw.choice(ROWS), draw.choice(COLUMNS)) for _ in range(4)]
    arrays = [numbers(*shape, dtype=dtype, seed=index) for index, shape in enumerate(shapes)]
    expected = [array.copy() for array in arrays]
    run(seed, on_numpy, expected[:3], expected[3], number)
    specs = [*[pl.BlockSpec()] * 3, IN_HBM]
    results = [shaped(*shape, dtype=dtype) for shape in shapes]
    call = pl.pallas_call(kernel, results, in_specs=[IN_SMEM, *specs], out_specs=specs, input_output_aliases={4: 3})
    target, level = draw.choice(["v3", "v4", "v5e", "v6e", "v7"]), draw.choice([0, 2, 2, 2])
    assert_gives(expected, call, np.int32([number]), *arrays, target=target, opt_level=level, is_reached=is_reached)
