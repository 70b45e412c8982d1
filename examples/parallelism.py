"""Trains layers of a 70B model under three kinds of parallelism, on ever larger slices, and plots the MXUs' use.

No chip could hold all 80 layers whole, so it times a few. The batch stays the same as the slice grows.
"""

from __future__ import annotations

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import tpuc
from matplotlib.figure import Figure

WIDTH, HIDDEN, HEADS, KEY_HEADS, HEAD_SIZE = 8192, 28672, 64, 8, 128
SEQUENCES, LENGTH = 512, 512
# For each matrix of a layer: its shape, and the dimension that tensor parallelism deals out.
MATRICES = {
    "query": ((WIDTH, WIDTH), 1),
    "key": ((WIDTH, KEY_HEADS * HEAD_SIZE), 1),
    "value": ((WIDTH, KEY_HEADS * HEAD_SIZE), 1),
    "out": ((WIDTH, WIDTH), 0),
    "gate": ((WIDTH, HIDDEN), 1),
    "up": ((WIDTH, HIDDEN), 1),
    "down": ((HIDDEN, WIDTH), 0),
}
KINDS = ["data", "fully sharded", "tensor"]


def normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x.astype(jnp.float32)).mean(-1, keepdims=True) + 1e-5).astype(x.dtype)


def layer(x: jax.Array, weights: dict[str, jax.Array]) -> jax.Array:
    y = normalised(x)
    q, k, v = ((y @ weights[name]).reshape(*x.shape[:2], -1, HEAD_SIZE) for name in ("query", "key", "value"))
    x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ weights["out"]
    y = normalised(x)
    return x + (jax.nn.silu(y @ weights["gate"]) * (y @ weights["up"])) @ weights["down"]


def train(layers: list[dict[str, jax.Array]], x: jax.Array) -> Any:
    def loss(layers: list[dict[str, jax.Array]]) -> jax.Array:
        return jnp.square(functools.reduce(layer, layers, x).astype(jnp.float32)).mean()

    return jax.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, layers, jax.grad(loss)(layers))


def arguments(kind: str, layers: int, devices: int) -> tuple[Any, Any]:
    """Tensor parallelism spans as many devices as there are key heads, and the batch is dealt out to those groups."""
    sharing = KEY_HEADS if kind == "tensor" else 1
    mesh = jax.sharding.AbstractMesh(
        (devices // sharing, sharing), ("data", "model"), (jax.sharding.AxisType.Auto,) * 2
    )

    def shaped(shape: tuple[int, ...], *axes: str | None) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=jax.NamedSharding(mesh, jax.P(*axes)))

    def matrix(shape: tuple[int, int], dealt: int) -> jax.ShapeDtypeStruct:
        axes: list[str | None] = ["data" if kind == "fully sharded" else None] * 2
        axes[dealt] = "model"
        return shaped(shape, *axes)

    weights = {name: matrix(shape, dealt) for name, (shape, dealt) in MATRICES.items()}
    return [weights] * layers, shaped((SEQUENCES, LENGTH, WIDTH), "data")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="v5p")
    parser.add_argument("--slices", nargs="+", default=["4x4x4", "4x4x8", "4x8x8", "8x8x8"])
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--plot", type=Path, default=Path("parallelism.png"))
    options = parser.parse_args()

    choices = {kind: functools.partial(arguments, kind, options.layers) for kind in KINDS}
    table = tpuc.sweep(train, choices, targets=options.target, slices=options.slices)
    print(table)

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for kind in KINDS:
        rows = [row for row in table if row["arguments"] == kind and row["error"] is None]
        axes.plot([row["devices"] for row in rows], [100 * row["mxu_use"] for row in rows], marker="o", label=kind)
    counts = sorted({row["devices"] for row in table})
    axes.set_xscale("log", base=2)
    axes.set_xticks(counts, map(str, counts))
    axes.set(title=f"Training a 70B model's layers on {options.target}", xlabel="devices", ylabel="MXUs busy (%)")
    axes.set_ylim(0, 100)
    axes.grid(alpha=0.3)
    axes.legend(title="parallelism")
    figure.savefig(options.plot, dpi=110)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
