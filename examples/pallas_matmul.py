"""A matmul in Pallas: checks its values, profiles it with some blocks, or sweeps over many."""

from __future__ import annotations

import argparse
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tpuc
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

SQUARE = jax.ShapeDtypeStruct((4096, 4096), jnp.bfloat16)


def kernel(x: Any, y: Any, out: Any, total: Any) -> None:
    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        total[...] = jnp.zeros_like(total)

    total[...] += jnp.dot(x[...], y[...], preferred_element_type=jnp.float32)

    @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
    def _() -> None:
        out[...] = total[...].astype(out.dtype)


def matmul(x: Any, y: Any, blocks: tuple[int, int, int]) -> Any:
    rows, columns, depth = blocks
    of_x = pl.BlockSpec((rows, depth), lambda i, j, k: (i, k))
    of_y = pl.BlockSpec((depth, columns), lambda i, j, k: (k, j))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((x.shape[0], y.shape[1]), x.dtype),
        grid=(x.shape[0] // rows, y.shape[1] // columns, x.shape[1] // depth),
        in_specs=[of_x, of_y],
        out_specs=pl.BlockSpec((rows, columns), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((rows, columns), jnp.float32)],
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "parallel", "arbitrary")),
    )(x, y)


def check() -> None:
    x, y = np.random.default_rng(0).integers(-3, 4, (2, 512, 512)).astype(np.float32)
    product = tpuc.jit(matmul, "v5e", static_argnums=2)(x, y, (256, 256, 128))
    np.testing.assert_array_equal(product, x @ y)
    print("The product is right.")


def profile(blocks: tuple[int, ...]) -> None:
    report = tpuc.jit(matmul, "v5e", static_argnums=2).compile(SQUARE, SQUARE, blocks).report
    print(report)
    print(report.profile(by="line"))


def sweep() -> None:
    choices = itertools.product([256, 512, 1024, 2048], [512, 4096])
    arguments = {f"{side}x{side}x{depth}": (SQUARE, SQUARE, (side, side, depth)) for side, depth in choices}
    print(tpuc.sweep(matmul, arguments, targets="v5e", static_argnums=2))
    print(f"tpuc's own dot takes {1e3 * tpuc.jit(jnp.dot, 'v5e').compile(SQUARE, SQUARE).report.seconds:.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", nargs=3, type=int, metavar=("ROWS", "COLUMNS", "DEPTH"))
    parser.add_argument("--sweep", action="store_true")
    options = parser.parse_args()
    if options.sweep:
        sweep()
    elif options.blocks:
        profile(tuple(options.blocks))
    else:
        check()


if __name__ == "__main__":
    main()
